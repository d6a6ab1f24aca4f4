"""`infer`: one entry for the three methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tossup._checks import whole_number
from tossup._parallel import thread_count
from tossup.inference import geometry, mcmc
from tossup.inference.compiled import prepare
from tossup.inference.evidence import bridge
from tossup.inference.factors import BELOW_ONE, LEAST
from tossup.inference.moves import BLOCK, Mover, Population
from tossup.inference.results import Chains, Inferred, Run
from tossup.inference.smc import temper
from tossup.particles.weights import History, Weights, warn_unreliable
from tossup.random import default_rng, stream_key

if TYPE_CHECKING:
    from tossup.inference.model import Function
    from tossup.inference.program import Program
    from tossup.random import Generator, Seed

Method = Literal["smc", "importance", "mcmc"]

_MOST_VALUES = 10**9  # particles times latents
_MOST_CHAINS = 4096
_SHORTEST = 32  # draws in a chain: fewer could not show whether it has mixed
_COSTLY = 20_000  # operations in a gradient, past which fewer particles are tempered


def infer(
    model: Function,
    particles: int = 10_000,
    method: Method = "smc",
    *,
    rng: Seed = None,
    workers: int = 1,
    chains: int | None = None,
    warmup: int | None = None,
) -> Inferred:
    """Draw from the posterior of a model.

    Parameters
    ----------
    model : callable
        A function of one argument, a `Model`, that calls its `simulate`, `observe` and `factor`. It may return an
        array, or a dict of arrays, of derived quantities. It is called several times, and traced if it can be.
    particles : int
        How many draws to return. MCMC rounds this up to fill every chain.
    method : {"smc", "importance", "mcmc"}
        ``"smc"`` tempers from the prior to the posterior, samples it by Hamiltonian moves, and estimates the
        evidence. ``"mcmc"`` does the same but returns `Chains`, which add R-hat and traces and have no evidence.
        ``"importance"`` weights draws from the prior: the fastest, where the data are few.
    rng : seed or Generator, optional
        Makes the result repeatable.
    workers : int
        Threads to share a compiled model's particles among, or -1 for one per CPU. The result does not depend on it.
    chains, warmup : int, optional
        For MCMC: the number of chains, by default 64; and moves that each discards, beyond the automatic warm-up.

    Returns
    -------
    Inferred
        `Particles` of the latents and the derived quantities, which also say how the model ran.

    Warns
    -----
    UnreliableEstimateWarning
        If the weights collapse, the chains do not mix, or their moves diverge.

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
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
    if method != "mcmc" and (chains, warmup) != (None, None):
        raise ValueError(f'chains and warmup apply to method="mcmc", not to {method!r}')
    size, generator = whole_number(particles, "particles", 2 if method == "importance" else 100), default_rng(rng)
    if method == "mcmc":
        chains = BLOCK if chains is None else whole_number(chains, "chains", 2)
    if chains is not None and chains > _MOST_CHAINS:
        raise ValueError(f"chains must be at most {_MOST_CHAINS:,}, not {chains:,}")
    warmup, workers = whole_number(warmup or 0, "warmup"), thread_count(workers)
    program = prepare(model)
    if size * program.dimensions > _MOST_VALUES:
        raise ValueError(f"particles times latents must be at most {_MOST_VALUES:,}, not {size * program.dimensions:,}")

    if method == "importance":
        result = _by_importance(program, size, generator, workers)
    else:
        mover = Mover(program, generator, workers)
        with mover.progress:
            result = _by_chains(mover, size, chains, warmup)
    _check_ties(program, result)
    return result


def _by_importance(program: Program, size: int, rng: Generator, workers: int) -> Inferred:
    values, log_weights = program.importance(size, rng, workers)
    try:
        weights = Weights(log_weights)
    except ValueError:
        raise program.explain_impossible(size, rng) from None
    weights.check()
    return Inferred(values, weights, Run(program.derived, program.stopped_by))


def _by_chains(mover: Mover, size: int, wanted_chains: int | None, warmup: int) -> Inferred:
    program = mover.program
    costly = program.stopped_by is None and program.cost > _COSTLY
    count = BLOCK * (-(-wanted_chains // BLOCK) if wanted_chains else min(max(size // 5000 // (1 + costly), 1), 16))
    # More particles are for weighing modes, which tempering cannot do among hundreds of latents.
    spare = 1 if costly and program.dimensions > 500 else 2 if costly else 4
    tempered = temper(mover, max(count, spare * BLOCK))
    chains = Population(tempered.population.position[:, :: len(tempered.population) // count][:, :count])
    wanted = wanted_chains or count
    draws = max(-(-size // wanted), 8 if wanted_chains else 1)
    every, size = -(-_SHORTEST // draws), wanted * draws if wanted_chains else size
    found = mcmc.sample(mover, chains, wanted, draws * every, warmup)
    if not _check_floats(mover, found.sample):
        _check_mixing(found)
    sample, time = found.sample, max(found.autocorrelation_time / every, 1)
    values = {name: column[::every][:size] for name, column in found.values.items()}

    # Stretches of a chain are as good as independent if they are long beside its autocorrelation time.
    stretches = max(int(draws / (10 * time)), 1)
    edges = np.unique(np.minimum(np.arange(wanted * stretches + 1) * draws // stretches, size))
    divergences = round(sample.rates.divergences * sample.trace[0].size * sample.iterations / mover.period)
    run = Run(program.derived, program.stopped_by, divergences)
    if wanted_chains:
        return Chains(values, Weights(np.zeros(size), edges, History(None, None, 1 / time), checked=True), run, wanted)
    evidence = bridge(mover, sample.trace, tempered.log_evidence)
    history = History(evidence.variance, evidence.doubt, 1 / time)
    return Inferred(values, Weights(np.full(size, evidence.log), edges, history, checked=True), run)


def _check_floats(mover: Mover, sample: mcmc.Sample) -> bool:
    """Warn, and return True, if the posterior is finer than floats, or is cut off where a parameter overflows."""
    program, (centre, scales, *_) = mover.program, mover.shape
    coarse = (scales < 100 * np.spacing(np.abs(centre))) & ~program.is_discrete
    if coarse.any():
        name = next(site.name for site in program.sites if coarse[site.rows].any())
        warn_unreliable(f"the posterior of {name!r} is only a few floats wide. Subtract a constant from the data.")
        return True
    if sample.rates.walls + sample.rates.divergences > mcmc.DIVERGENT:
        nearby = (mover.reference or geometry.combine([mover.shape])).sample(4 * BLOCK, stream_key(mover.rng))
        outside = nearby[:, mover.log_density(nearby) == -np.inf][:, :8]
        if outside.shape[1] > 2 and (undefined := program.find_undefined(outside)):
            warn_unreliable(f"the posterior is cut off where {undefined}. If that is an overflow, work in logs.")
            return True
    return False


def _check_mixing(found: mcmc.Draws) -> None:
    sample, advice = (
        found.sample,
        "Tighten vague priors, sum out discrete latents, or order those that can swap places.",
    )
    if not found.has_mixed:
        warn_unreliable(f"the chains have not mixed: R-hat is {found.r_hat:.3f} for {found.worst!r}. {advice}")
    elif sample.drift > 5:
        warn_unreliable(
            f"the chains have not settled: their mean log density moved by {sample.drift:.0f} standard errors. {advice}"
        )
    elif sample.rates.divergences > mcmc.DIVERGENT:
        warn_unreliable(
            f"{sample.rates.divergences:.1%} of the moves diverged, so the chains may have missed a narrow part of the "
            "posterior. Look for a scale that can come near 0, or a vague prior that ends at a cliff, and tighten it."
        )


def _check_ties(program: Program, result: Inferred) -> None:
    rows = slice(None, None, max(len(result) // 1000, 1))
    latents = [
        result.values[site.name][rows].reshape(-1, site.entries) for site in program.sites if not site.is_discrete
    ]
    tied = sum(np.count_nonzero((x == BELOW_ONE) | (x == LEAST), axis=1) for x in latents) > np.ones(1)
    if tied.any() and (share := np.average(tied, weights=result.weights[rows] + 1e-300)) > 0.01:
        warn_unreliable(
            f"in {share:.0%} of the posterior, several latents are nearer a bound than floats can tell apart, so "
            "comparing them gives false ties. Use a prior with less mass there, such as Beta(1, 1)."
        )
