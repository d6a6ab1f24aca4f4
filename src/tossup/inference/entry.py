"""`infer`: one entry for the three methods."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from tossup._checks import whole_number
from tossup._parallel import thread_count
from tossup.inference import diagnostics, evidence, mcmc
from tossup.inference.compiled import CompiledModel, Fitting, check_at, checked_count, mismatch
from tossup.inference.kernel import BLOCK, Kernel
from tossup.inference.plain import PlainReplay, run_one_at_a_time
from tossup.inference.replay import Replay
from tossup.inference.results import Chains, Inferred, Provenance
from tossup.inference.runs import Output
from tossup.inference.tapes import Compiled
from tossup.particles.weights import DeferredEvidence, Evidence, History, Weights
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.inference.interpreter import Outputs
    from tossup.inference.model import Function
    from tossup.inference.program import Program
    from tossup.random import Generator, Seed

Method = Literal["smc", "importance", "mcmc"]

_METHODS = get_args(Method)
_MOST_VALUES = 10**9  # particles times latents
_MOST_CHAINS = 4096
_SHORTEST = 16  # draws in a chain: fewer could not show whether it has mixed
_FEWEST_KEPT = 8  # of those, in a chain that the user sees
_DRAWS_A_BLOCK, _MOST_BLOCKS = 5000, 16  # of chains: each block repeats the warm-up
_SEARCHED = 1 << 14  # importance draws, among which some heavy ones are picked for a check


def infer(
    model: Function | CompiledModel,
    particles: int = 10_000,
    method: Method | None = None,
    *,
    data: Mapping[str, Any] | None = None,
    vectorized: bool = True,
    rng: Seed = None,
    workers: int = 1,
    chains: int | None = None,
) -> Inferred:
    """Draw from the posterior of a model.

    Parameters
    ----------
    model : callable or CompiledModel
        A function whose first argument is a `Model`, and which calls its `simulate`, `observe`, `factor` and
        `condition`. It may return an array, or a dict of arrays, of derived quantities. It is called several times.
    particles : int
        How many draws to return. MCMC rounds this up to fill every chain.
    method : {"smc", "importance", "mcmc"}, optional
        ``"smc"``, the default, finds the posterior, by tempering from the prior if need be; samples it by Hamiltonian
        Monte Carlo; and estimates the evidence. ``"mcmc"`` does the same but returns `Chains`, which have traces and
        no evidence. ``"importance"`` weights draws from the prior: the fastest, where the data are few.
    data : mapping, optional
        The function's other arguments, by name. For a compiled model, they replace those that it was made with.
    vectorized : bool
        If false, the function runs for one particle at a time, by importance sampling. It may then use ``if``,
        ``while``, `math` and a random number of latents.
    rng : seed or Generator, optional
        Makes the result repeatable.
    workers : int
        Threads to share a compiled model's particles among, or -1 for one per CPU. The result does not depend on it.
    chains : int, optional
        For MCMC: the number of chains, by default 64.

    Returns
    -------
    Inferred
        `Particles` of the latents and the derived quantities, with `summary`, `predictive`, `loo` and `to_arviz`.

    Warns
    -----
    UnreliableEstimateWarning
        If the weights collapse, the chains do not mix, or their trajectories diverge.
    UncompiledModelWarning
        If the likelihood depends on something that cannot be traced.

    Examples
    --------
    >>> def rockets(m):
    ...     a, b = m.simulate("a", ts.Beta(1, 1)), m.simulate("b", ts.Beta(1, 1))
    ...     m.observe(1, ts.Binomial(1, a))
    ...     m.observe(98, ts.Binomial(100, b))
    ...     return {"a_wins": a > b}
    >>> round(ts.infer(rockets, 100_000, rng=1).mean("a_wins"), 2)
    0.06
    """
    if method is None:
        method = "smc" if vectorized else "importance"
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
    if not vectorized and (method != "importance" or isinstance(model, CompiledModel)):
        raise ValueError('with vectorized=False, the model is a plain function and the method is "importance"')
    if method != "mcmc" and chains is not None:
        raise ValueError(f'chains applies to method="mcmc", not to {method!r}')
    size, generator = whole_number(particles, "particles", 2 if method == "importance" else 100), default_rng(rng)
    if method == "mcmc":
        chains = BLOCK if chains is None else whole_number(chains, "chains", 2)
    if chains is not None and chains > _MOST_CHAINS:
        raise ValueError(f"chains must be at most {_MOST_CHAINS:,}, not {chains:,}")
    workers = thread_count(workers)
    fitting = Fitting(model, data) if isinstance(model, CompiledModel) else Fitting(CompiledModel(model, data), None)
    if not vectorized:
        return _one_at_a_time(fitting, size, generator)

    # If the tapes prove to differ from the function on the posterior, the next program is the function's own.
    while True:
        program = fitting.program(places=method != "importance")
        if size * program.dimensions > _MOST_VALUES:
            raise ValueError(
                f"particles times latents must be at most {_MOST_VALUES:,}, not {size * program.dimensions:,}"
            )
        if method == "importance":
            result = _by_importance(fitting, program, size, generator, workers)
        else:
            result = _by_chains(fitting, Kernel(program, generator, workers), size, chains)
        if result is not None:
            return result


def _one_at_a_time(fitting: Fitting, size: int, rng: Generator) -> Inferred:
    found = run_one_at_a_time(partial(fitting.function, **fitting.data), size, rng)
    weights = Weights(found.log_weights, history=_cut_off(found.in_range, size))
    weights.check()
    replay, heaviest = PlainReplay(fitting.function, fitting.data, found.latents), np.array([weights.kernel.heaviest])
    replay.remember(heaviest, found.log_weights[heaviest])
    return Inferred(found.values, weights, Provenance(found.derived, found.labels, "vectorized is False", replay))


def _cut_off(in_range: int, size: int) -> History:
    """The weights' mean is over those particles that are in range, whose number is then no source of error."""
    share = evidence.share_in_range(in_range, size)
    return History(Evidence(-share.log, -(share.variance or 0)))


def _by_importance(fitting: Fitting, program: Program, size: int, rng: Generator, workers: int) -> Inferred | None:
    outputs = program.importance(size, rng, workers)
    log_weights, history = outputs[Output.LOG_LIKELIHOOD], History()
    if Output.CUT_OFF in outputs and (in_range := int(np.count_nonzero(outputs[Output.CUT_OFF] == 0))) > 0:
        history = _cut_off(in_range, size)
    if Output.CUT_OFF in outputs:
        log_weights = log_weights + outputs[Output.CUT_OFF]
    if not log_weights.max() < math.inf:
        log_weights = np.where(log_weights < math.inf, log_weights, -math.inf)

    if _needs_checking(program) and not _is_right(program, outputs, _some_of_each(log_weights, checked_count(program))):
        return None
    try:
        weights = Weights(log_weights, history=history)
    except ValueError:
        raise program.interpreter.explain_impossible(size, rng) from None
    weights.check()
    values, heaviest = diagnostics.named_values(outputs, weights), np.array([weights.kernel.heaviest])
    diagnostics.check_ties(program.layout, values, weights)
    return Inferred(values, weights, _provenance(fitting, program, values, heaviest, log_weights[heaviest]))


def _some_of_each(log_weights: Floats, count: int) -> NDArray[np.intp]:
    """Draws from the prior, and the heaviest of each of as many stretches."""
    half = min(count // 2, len(log_weights))
    stretches = log_weights[: min(_SEARCHED, len(log_weights)) // half * half].reshape(half, -1)
    heaviest = stretches.argmax(axis=1) + stretches.shape[1] * np.arange(half)
    return np.concatenate([[log_weights.argmax()], heaviest, np.arange(half)])


def _needs_checking(program: Program) -> bool:
    return not isinstance(program, Compiled) or not program.tapes.is_checked


def _is_right(program: Program, outputs: Outputs, rows: NDArray[np.intp], position: Floats | None = None) -> bool:
    """Check a program on some of its draws. Tapes need that only once, so it must not use the fit's generator."""
    outputs = {key: values[rows] for key, values in outputs.items()}
    if not isinstance(program, Compiled):
        latents = {key: x for key, x in outputs.items() if isinstance(key, str) and key not in program.layout.derived}
        program.interpreter.check_independence(latents, default_rng(0))
        return True
    if position is None:
        program.tapes.refusal = mismatch(program.check_draws(outputs, default_rng(0)))
    else:
        program.tapes.refusal = check_at(program, position, default_rng(0))
    program.tapes.is_checked = program.tapes.refusal is None
    return program.tapes.is_checked


def _provenance(
    fitting: Fitting, program: Program, values: Outputs, rows: NDArray[np.intp], log_likelihoods: Floats
) -> Provenance:
    layout = program.layout
    replay = Replay(fitting.function, fitting.data, {name: values[name] for name in layout.rows})
    replay.remember(rows, log_likelihoods)
    return Provenance(layout.derived, layout.labels, program.stopped_by, replay)


def _request(kernel: Kernel, size: int, wanted_chains: int | None) -> tuple[int, int]:
    """How many chains, and draws from each. If it can, it takes a number of chains that divides the size."""
    if wanted_chains:
        return wanted_chains, max(-(-size // wanted_chains), _FEWEST_KEPT)
    blocks = size // _DRAWS_A_BLOCK // (2 if mcmc.is_costly(kernel) else 1)
    most = min(BLOCK * min(max(blocks, 1), _MOST_BLOCKS), size // _FEWEST_KEPT)
    chains = next((count for count in range(most, 3 * most // 4, -1) if size % count == 0), most)
    return chains, -(-size // chains)


def _by_chains(fitting: Fitting, kernel: Kernel, size: int, wanted_chains: int | None) -> Inferred | None:
    program, (chains, draws) = kernel.program, _request(kernel, size, wanted_chains)
    every, size = -(-_SHORTEST // draws), chains * draws if wanted_chains else size
    with kernel.progress:
        found = mcmc.sample(kernel, mcmc.Request(chains, draws * every))
    sample, time = found.sample, max(found.autocorrelation_time / every, 1)
    outputs = {key: column[::every][:size] for key, column in found.values.items()}
    rows = np.arange(BLOCK) * size // BLOCK
    position = np.ascontiguousarray(sample.trace[:-1].reshape(program.dimensions, -1)[:, rows * every])
    if _needs_checking(program) and not _is_right(program, outputs, rows, position):
        return None
    log_likelihoods = kernel.evaluate(position, gradient=False).log_likelihood
    diagnostics.check_chains(found)

    history = History(Evidence(variance=None), 1 / time)
    if not wanted_chains:
        kernel.rng = default_rng(int(kernel.rng.integers(2**63)))  # the user's generator may go on to other work
        find = partial(evidence.estimate, found.adaptation, evidence.thinned(sample.trace))
        is_self_contained = isinstance(program, Compiled) and program.is_self_contained
        history = History(DeferredEvidence(find) if is_self_contained else find(), 1 / time)
    # Stretches of a chain are as good as independent if they are long beside its autocorrelation time.
    stretches = max(int(draws / (10 * time)), 1)
    edges = np.unique(np.minimum(np.arange(chains * stretches + 1) * draws // stretches, size))
    weights = Weights(np.zeros(size), edges, history, checked=True)
    values = diagnostics.named_values(outputs, weights)
    diagnostics.check_ties(program.layout, values, weights)
    trajectories = sample.trace[0].size * sample.iterations / found.adaptation.settings.hmc_period
    provenance = _provenance(fitting, program, values, rows, log_likelihoods)._replace(
        chains=size // draws, draws=draws, divergences=round(sample.rates.divergences * trajectories)
    )
    return (Chains if wanted_chains else Inferred)(values, weights, provenance)
