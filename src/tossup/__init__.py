"""Decide between options under uncertainty: Bayesian A/B/n tests, decisions, bandits and particles."""

from importlib import import_module
from typing import TYPE_CHECKING

from tossup._config import __version__, show_config
from tossup.comparison import (
    Comparison,
    compare,
    difference,
    expected_loss,
    lift,
    prob_best,
    prob_best_and_loss,
    value_remaining,
)
from tossup.distributions import (
    Bernoulli,
    Beta,
    BetaBinomial,
    Binomial,
    Categorical,
    Dirichlet,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    Hurdle,
    LiftPrior,
    LKJCholesky,
    LogNormal,
    Multinomial,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Truncated,
    Uniform,
)
from tossup.particles import Particles, UnreliableEstimateWarning

# The rest loads on first use, so that importing tossup costs little more than importing NumPy.
_SUBMODULES = (
    "bandit",
    "bayesian_testing",
    "capi",
    "decision",
    "inference",
    "planning",
    "plot",
    "random",
    "stop",
    "tables",
)
_LAZY = {
    "Analysis": "tables",
    "Bandit": "bandit",
    "Bandits": "bandit",
    "Conversion": "tables",
    "Count": "tables",
    "Decision": "decision",
    "Design": "planning",
    "Guardrail": "planning",
    "LinearBandit": "bandit",
    "Mean": "tables",
    "Quantile": "tables",
    "Events": "tables",
    "Ramp": "planning",
    "Ratio": "tables",
    "Regret": "decision",
    "UncompiledModelWarning": "inference",
    "analyze": "tables",
    "compile_model": "inference",
    "decide": "decision",
    "evaluate_policy": "bandit",
    "infer": "inference",
    "value_of_information": "decision",
}

if TYPE_CHECKING:
    from tossup import bandit as bandit
    from tossup import bayesian_testing as bayesian_testing
    from tossup import decision as decision
    from tossup import inference as inference
    from tossup import planning as planning
    from tossup import plot as plot
    from tossup import random, stop
    from tossup import tables as tables
    from tossup.bandit import Bandit, Bandits, LinearBandit, evaluate_policy
    from tossup.decision import Decision, Regret, decide, value_of_information
    from tossup.inference import UncompiledModelWarning, compile_model, infer
    from tossup.planning import Design, Guardrail, Ramp
    from tossup.tables import Analysis, Conversion, Count, Events, Mean, Quantile, Ratio, analyze
else:

    def __getattr__(name):
        if name in _SUBMODULES:
            return import_module(f"tossup.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'tossup' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"tossup.{_LAZY[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "Analysis",
    "Bandit",
    "Bandits",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Comparison",
    "Conversion",
    "Count",
    "Decision",
    "Design",
    "Dirichlet",
    "Events",
    "Exponential",
    "Gamma",
    "Guardrail",
    "HalfCauchy",
    "HalfNormal",
    "Hurdle",
    "LKJCholesky",
    "LiftPrior",
    "LinearBandit",
    "LogNormal",
    "Mean",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Particles",
    "Poisson",
    "Quantile",
    "Ramp",
    "Ratio",
    "Regret",
    "StudentT",
    "Truncated",
    "UncompiledModelWarning",
    "Uniform",
    "UnreliableEstimateWarning",
    "__version__",
    "analyze",
    "compare",
    "compile_model",
    "decide",
    "difference",
    "evaluate_policy",
    "expected_loss",
    "infer",
    "lift",
    "prob_best",
    "prob_best_and_loss",
    "random",
    "show_config",
    "stop",
    "value_of_information",
    "value_remaining",
]
