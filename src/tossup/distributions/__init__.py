"""Immutable, array-valued distributions with SciPy's method names."""

from tossup.distributions.base import Distribution, Integrable, Parametric
from tossup.distributions.composite import Composite, Dirichlet, Hurdle
from tossup.distributions.continuous import Exponential, LogNormal, Uniform
from tossup.distributions.discrete import Bernoulli, BetaBinomial, Binomial, Discrete, Poisson
from tossup.distributions.means import Normal, StudentT
from tossup.distributions.rates import Beta, Gamma

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Composite",
    "Dirichlet",
    "Discrete",
    "Distribution",
    "Exponential",
    "Gamma",
    "Hurdle",
    "Integrable",
    "LogNormal",
    "Normal",
    "Parametric",
    "Poisson",
    "StudentT",
    "Uniform",
]
