"""A fit, as ArviZ's groups."""

from __future__ import annotations

import contextlib
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.inference.replay import RarePriorError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup.inference.interpreter import Outputs
    from tossup.inference.replay import Replay
    from tossup.particles import Particles
    from tossup.random import Generator

_PRIOR_DRAWS = 1000  # as `prior_predictive` makes by default


def to_arviz(fit: Particles, rows: NDArray[np.intp], replay: Replay | None, rng: Generator) -> Any:
    """`rows` has axes (chain, draw). Without a replay there is only the posterior."""
    import arviz

    def by_chain(arrays: Outputs) -> Outputs:
        return {name: values.reshape(*rows.shape, *values.shape[1:]) for name, values in arrays.items()}

    groups = {"posterior": {name: values[rows] for name, values in fit.values.items()}}
    labels = dict(fit.labels)
    if replay is not None:
        observed = replay.observed()
        labels |= {name: own for name, (_, own) in observed.items() if own}
        groups["observed_data"] = {name: np.atleast_1d(values) for name, (values, _) in observed.items()}
        groups["log_likelihood"] = by_chain(replay.log_likelihoods(rows.ravel()))
        groups["posterior_predictive"] = by_chain(replay.replicates(rows.ravel(), rng))
        with contextlib.suppress(RarePriorError):
            prior = replay.prior_replicates(_PRIOR_DRAWS, rng)
            groups["prior_predictive"] = {name: values[np.newaxis] for name, values in prior.items()}
    groups = {name: arrays for name, arrays in groups.items() if arrays}
    for group, arrays in groups.items():  # ArviZ expects an axis even for a single datum.
        if group not in ("posterior", "observed_data"):
            groups[group] = {name: np.atleast_3d(values) for name, values in arrays.items()}
    dims = {name: [f"{name}_dim_{axis}" for axis in range(len(axes))] for name, axes in labels.items()}
    coords = {dims[name][axis]: list(own) for name in labels for axis, own in enumerate(labels[name]) if own}

    with warnings.catch_warnings():  # Many short chains are no mistake.
        warnings.filterwarnings("ignore", ".*(More chains|chain dimension to be longer)", UserWarning)
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, coords=coords, dims=dims)  # type: ignore[arg-type]
        return arviz.from_dict(groups, coords=coords, dims=dims)
