"""`infer`: one entry for the three methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tossup._checks import whole_number
from tossup._progress import Progress
from tossup.inference.chains import Chains
from tossup.inference.mcmc import run_chains
from tossup.inference.model import Model, Program, check_program
from tossup.inference.smc import check_islands, temper
from tossup.particles import Particles
from tossup.particles.weights import warn_unreliable
from tossup.random import default_rng

if TYPE_CHECKING:
    from tossup.random import Seed

Method = Literal["smc", "importance", "mcmc"]


def infer(
    model: Program,
    particles: int = 10_000,
    method: Method = "smc",
    *,
    rng: Seed = None,
    chains: int | None = None,
    warmup: int | None = None,
) -> Particles:
    """Draw from the posterior of a model.

    Parameters
    ----------
    model : callable
        A function of one argument, a `Model`, that calls its `simulate` and `observe`. It may return a
        dict of derived quantities. It is called several times, each for many particles at once.
    particles : int
        How many draws to return. MCMC rounds this up to fill every chain.
    method : {"smc", "importance", "mcmc"}
        ``"smc"`` tempers from the prior to the posterior, and suits most models. ``"importance"`` weights
        draws from the prior: the fastest, where the data are few. ``"mcmc"`` runs Metropolis chains and
        returns `Chains`, which add R-hat and traces but have no evidence.
    rng : seed or Generator, optional
    chains, warmup : int, optional
        For MCMC: the number of chains, by default one for every 500 draws but from 8 to 128; and the
        steps that each discards, 200 by default.

    Warns
    -----
    UnreliableEstimateWarning
        If the weights collapse or the particles do not mix.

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
    check_program(model)

    result: Particles
    with Progress("infer") as progress:
        if method == "importance":
            run = Model(size, generator, movable=False)._run(model)._require_possible()
            result = Particles(run._values(), run._log_likelihood, derived=run._derived)
            result.weighting.check()
        elif method == "smc":
            tempered = temper(model, size, generator, progress)
            run = Model(size, generator, tempered.population.position)._run(model)
            result = Particles(run._values(), tempered.weights, derived=run._derived)
            check_islands(tempered)
        else:
            chains = min(max(size // 500, 8), 128) if chains is None else whole_number(chains, "chains", 2)
            draws = max(-(-size // chains), 8)
            warmup = 200 if warmup is None else whole_number(warmup, "warmup")
            positions = run_chains(model, chains, draws, warmup, generator, progress).reshape(chains * draws, -1)
            run = Model(len(positions), generator, positions)._run(model)
            result = Chains(run._values(), chains, run._derived)
            result._check()
    if np.ndim(run._pinned) and (tied := result.weights @ (run._pinned > 1)) > 0.01:
        warn_unreliable(
            f"in {tied:.0%} of the posterior, several latents are nearer a bound than floats can tell apart, so "
            "comparing them gives false ties. Use a prior with less mass there, such as Beta(1, 1)."
        )
    return result
