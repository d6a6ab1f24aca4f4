"""`infer`: check the arguments, run the chosen method, and assemble the result."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from tossup._checks import whole_number
from tossup._parallel import thread_count
from tossup.inference import diagnostics, evidence, mcmc, verification
from tossup.inference.compiled import BoundModel, CompiledModel, bind
from tossup.inference.kernel import BLOCK, Kernel
from tossup.inference.replay import Replay
from tossup.inference.results import Chains, Inferred, Provenance
from tossup.inference.runs import Output
from tossup.inference.tapes import CompiledProgram
from tossup.inference.unvectorized import UnvectorizedReplay, run_one_at_a_time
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
# Particles times latents may be at most this, which is 8 GB.
_MAX_VALUES = 10**9
_MAX_CHAINS = 4096
# A chain makes at least the first number of draws, since fewer could not show whether it has mixed. If the user wants
# fewer, it is thinned, to no fewer than the second.
_MIN_DRAWS_MADE, _MIN_DRAWS_RETURNED = 16, 8
# By default there is a block of chains for every so many draws, up to this many blocks. Each block repeats the warm-up,
# so a costly model gets half as many.
_DRAWS_PER_BLOCK, _MAX_BLOCKS = 5000, 16
# Standard errors come from batch means. Batches of this many autocorrelation times are as good as independent.
_BATCH_LENGTH = 10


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
    size = whole_number(particles, "particles", 2 if method == "importance" else 100)
    generator = default_rng(rng)
    if method == "mcmc":
        chains = BLOCK if chains is None else whole_number(chains, "chains", 2)
    if chains is not None and chains > _MAX_CHAINS:
        raise ValueError(f"chains must be at most {_MAX_CHAINS:,}, not {chains:,}")
    workers = thread_count(workers)
    bound = bind(model, data)
    if not vectorized:
        return _one_at_a_time(bound, size, generator)

    # A method gives None if the tapes prove to differ from the function. The next program then runs the function.
    while True:
        program = bound.program(with_coordinates=method != "importance")
        if size * program.dimensions > _MAX_VALUES:
            raise ValueError(
                f"particles times latents must be at most {_MAX_VALUES:,}, not {size * program.dimensions:,}"
            )
        if method == "importance":
            result = _by_importance(bound, program, size, generator, workers)
        else:
            result = _by_chains(bound, Kernel(program, generator, workers), size, chains)
        if result is not None:
            return result


def _one_at_a_time(model: BoundModel, size: int, rng: Generator) -> Inferred:
    draws = run_one_at_a_time(partial(model.function, **model.data), size, rng)
    weights = Weights(draws.log_weights, history=_renormalised(draws.in_range, size))
    weights.check()
    heaviest = np.array([weights.kernel.heaviest])
    replay = UnvectorizedReplay(model.function, model.data, draws.latents)
    replay.remember(heaviest, draws.log_weights[heaviest])
    provenance = Provenance(draws.derived, draws.labels, trace_error="vectorized is False", replay=replay)
    return Inferred(draws.values, weights, provenance)


def _renormalised(in_range: int, size: int) -> History:
    """Correct the evidence for a prior that is cut off, so that it is the mean weight of the particles in range.

    Their number is then no source of error, so its variance is subtracted too.
    """
    share = evidence.share_in_range(in_range, size)
    return History(Evidence(log=-share.log, variance=-(share.variance or 0)))


def _by_importance(model: BoundModel, program: Program, size: int, rng: Generator, workers: int) -> Inferred | None:
    """Draw from the prior, and weight each draw by its likelihood."""
    outputs = program.importance(size, rng, workers)
    log_weights = outputs[Output.LOG_LIKELIHOOD]
    history = History()
    if Output.CUT_OFF in outputs:
        log_weights = log_weights + outputs[Output.CUT_OFF]
        if in_range := int(np.count_nonzero(outputs[Output.CUT_OFF] == 0)):
            history = _renormalised(in_range, size)
    if not log_weights.max() < math.inf:  # A NaN or infinite likelihood gets no weight.
        log_weights = np.where(log_weights < math.inf, log_weights, -math.inf)

    if not verification.verify_importance_draws(program, outputs, log_weights):
        return None
    try:
        weights = Weights(log_weights, history=history)
    except ValueError:
        raise program.interpreter.explain_impossible(size, rng) from None
    weights.check()
    values = diagnostics.named_values(outputs, weights)
    diagnostics.check_ties(program.layout, values, weights)
    heaviest = np.array([weights.kernel.heaviest])
    return Inferred(values, weights, _provenance(model, program, values, heaviest, log_weights[heaviest]))


def _by_chains(model: BoundModel, kernel: Kernel, size: int, wanted_chains: int | None) -> Inferred | None:
    """Serve both "mcmc", which has `wanted_chains`, and "smc", which has None and also estimates the evidence."""
    program = kernel.program
    if wanted_chains:
        chains = wanted_chains
        draws = max(math.ceil(size / chains), _MIN_DRAWS_RETURNED)
        size = chains * draws
    else:
        chains = _default_chains(program, size)
        draws = math.ceil(size / chains)
    stride = math.ceil(_MIN_DRAWS_MADE / draws)
    with kernel.progress:
        kept = mcmc.sample(kernel, mcmc.Request(chains=chains, draws=draws * stride))
    trace = kept.round.trace
    outputs = {key: column[::stride][:size] for key, column in kept.values.items()}

    # A block of evenly spaced draws serves to check the program now, and that the data are unchanged later.
    rows = np.arange(BLOCK) * size // BLOCK
    position = np.ascontiguousarray(trace[:-1].reshape(program.dimensions, -1)[:, rows * stride])
    if not verification.verify_chain_draws(program, outputs, rows, position):
        return None
    log_likelihoods = kernel.evaluate(position, gradient=False).log_likelihood
    diagnostics.check_chains(kept)

    autocorrelation_time = max(kept.worst_latent.autocorrelation_time / stride, 1)
    history = History(
        evidence=Evidence(variance=None) if wanted_chains else _evidence(kernel, kept),
        efficiency=1 / autocorrelation_time,
    )
    batches_per_chain = max(int(draws / (_BATCH_LENGTH * autocorrelation_time)), 1)
    batch_edges = np.arange(chains * batches_per_chain + 1) * draws // batches_per_chain
    weights = Weights(np.zeros(size), np.unique(np.minimum(batch_edges, size)), history, checked=True)
    values = diagnostics.named_values(outputs, weights)
    diagnostics.check_ties(program.layout, values, weights)

    trajectories = trace[0].size * kept.round.thinning / kept.adaptation.settings.hmc_period
    provenance = _provenance(model, program, values, rows, log_likelihoods)._replace(
        chains=size // draws, draws=draws, divergences=round(kept.round.rates.divergences * trajectories)
    )
    if wanted_chains:
        return Chains(values, weights, provenance)
    return Inferred(values, weights, provenance)


def _default_chains(program: Program, size: int) -> int:
    """How many chains to run. Up to a quarter are given up for a number that divides the size."""
    blocks = size // _DRAWS_PER_BLOCK
    if program.is_costly:
        blocks //= 2
    most = min(BLOCK * min(max(blocks, 1), _MAX_BLOCKS), size // _MIN_DRAWS_RETURNED)
    for count in range(most, 3 * most // 4, -1):
        if size % count == 0:
            return count
    return most


def _evidence(kernel: Kernel, kept: mcmc.Draws) -> Evidence | DeferredEvidence:
    """It waits until it is read, unless it needs the model function, whose variables might have changed by then."""
    # The user's generator may go on to other work, so the estimate gets one of its own.
    kernel.rng = default_rng(int(kernel.rng.integers(2**63)))
    estimate = partial(evidence.estimate, kept.adaptation, evidence.thinned(kept.round.trace))
    if isinstance(kernel.program, CompiledProgram) and kernel.program.is_self_contained:
        return DeferredEvidence(estimate)
    return estimate()


def _provenance(
    model: BoundModel, program: Program, values: Outputs, rows: NDArray[np.intp], log_likelihoods: Floats
) -> Provenance:
    """The log likelihoods are those of the draws in `rows`."""
    layout = program.layout
    replay = Replay(model.function, model.data, {name: values[name] for name in layout.rows})
    replay.remember(rows, log_likelihoods)
    return Provenance(layout.derived, layout.labels, trace_error=program.trace_error, replay=replay)
