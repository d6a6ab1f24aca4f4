"""Feed batches to the integrator, and explain what it refuses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tossup._checks import ArmError, Floats, fraction, require
from tossup._core import comparison as kernels
from tossup._parallel import in_chunks
from tossup.distributions import Integrable, StudentT

if TYPE_CHECKING:
    from collections.abc import Callable

MAX_ARMS = 10_000
SMALLEST_TAIL = 1e-8  # probabilities are right to about 1e-11, which fixes quantiles only this far out

_CHUNK = 16_384  # arms in one call to a kernel: enough to release the GIL, few enough for Ctrl-C


def count_arms(shape: tuple[int, ...]) -> int:
    if not shape:
        raise ValueError("the posterior is a single distribution; a comparison needs an array with one per arm")
    if not 1 <= shape[-1] <= MAX_ARMS:
        raise ValueError(f"a comparison takes 1 to {MAX_ARMS:,} arms on its last axis, not {shape[-1]:,}")
    return shape[-1]


def check_level(level: float) -> float:
    level = fraction(level, "level")
    if not 2 * SMALLEST_TAIL <= level <= 1 - 2 * SMALLEST_TAIL:
        raise ValueError(f"level must be at least {2 * SMALLEST_TAIL:g} from 0 and from 1, not {level!r}")
    return level


def require_means(posterior: Integrable) -> None:
    if isinstance(posterior, StudentT) and count_arms(posterior.batch_shape) > 1:
        problem = "has df = {}; with 1 degree of freedom or fewer the expected loss is infinite"
        require(posterior.df > 1, problem, posterior.df)


def integrate(
    kernel: Callable[..., int],
    posterior: Integrable,
    fields: int,
    *options: Any,
    per_arm: bool = True,
    inputs: Floats | None = None,
    workers: int = 1,
) -> Floats:
    """Run one of the kernels on every experiment, giving axes (field, *experiments[, arm]).

    `inputs` has axes (field, *experiments, column).
    """
    parameters, shape = posterior._parameters, posterior.batch_shape
    experiments, arms = shape[:-1], count_arms(shape)
    size = math.prod(experiments)
    out = np.empty((fields, size, arms if per_arm else 1))
    extra = [] if inputs is None else [np.ascontiguousarray(inputs).reshape(len(inputs), size, inputs.shape[-1])]
    if isinstance(parameters, tuple):
        parameters = tuple(column.reshape(size, arms) for column in parameters)
    else:
        parameters = parameters.reshape(len(parameters), size, arms)

    def work(rows: slice) -> None:
        if isinstance(parameters, tuple):
            chunk = np.array([column[rows] for column in parameters], order="C")
        else:
            chunk = parameters[:, rows]
        failed = kernel(posterior._family, chunk, out[:, rows], *[array[:, rows] for array in extra], *options)
        if failed >= 0:
            _refuse(posterior, tuple(map(int, np.unravel_index(rows.start + failed, experiments))))

    in_chunks(work, size, _CHUNK // arms, workers)
    return out.reshape((fields, *experiments, arms) if per_arm else (fields, *experiments))


def summarise(posterior: Integrable, minimize: bool, control: int, level: float, workers: int = 1) -> Floats:
    """The fields that `_core.comparison.summarise` lists. A `control` of -1 is none."""
    options = (minimize, control, level)
    fields = kernels.summarise_one(posterior._family, posterior._parameters, *options) if workers == 1 else None
    return integrate(kernels.summarise, posterior, 8, *options, workers=workers) if fields is None else fields


def check_range(posterior: Integrable) -> None:
    """Raise for the first arm whose parameters the integrator does not support."""
    shapes, sizes = (kernels.MIN_SHAPE, kernels.MAX_SHAPE), (1 / kernels.MAX_SIZE, kernels.MAX_SIZE)
    limits = {"a": shapes, "b": shapes, "shape": shapes, "rate": sizes, "scale": sizes}
    limits["df"] = (kernels.MIN_DF, kernels.MAX_SIZE)
    parameters = dict(zip(posterior._names, posterior._parameters, strict=True))
    for name, values in parameters.items():
        if name in limits:
            low, high = limits[name]
            problem = f"has {name} = {{}}; comparisons support {low:g} to {high:g}"
            require((values >= low) & (values <= high), problem, values)
    if "loc" in parameters:
        loc, scale = parameters["loc"], parameters["scale"]
        problem = f"has loc = {{}} and scale = {{}}; comparisons support a ratio up to {kernels.MAX_LOC_TO_SCALE:g}"
        require(np.abs(loc) <= kernels.MAX_LOC_TO_SCALE * scale, problem, loc, scale)


def _refuse(posterior: Integrable, experiment: tuple[int, ...]) -> NoReturn:
    arms = posterior[experiment]
    try:
        check_range(arms)
    except ArmError as error:
        raise ArmError((*experiment, *error.index), error.problem) from None
    raise ValueError(f"the answer for {arms!r} depends on magnitudes beyond the range of a float")
