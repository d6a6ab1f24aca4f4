"""Comparisons of independent arms, by integration.

The kernels in `_core.integrating` do the arithmetic. This module feeds them batches, and explains what they refuse. One
experiment takes a kernel whose name ends in `_one`, which skips the batch's overhead. That returns None if it cannot
answer, and the batch path then runs and raises the proper error.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import numpy as np

from tossup._checks import ArmError, Floats, points, probabilities, require, stack
from tossup._core.integrating import comparison as kernels
from tossup._core.integrating.comparison import rank_one
from tossup._core.integrating.contrast import Function
from tossup._core.integrating.contrast import Kind as ContrastKind
from tossup._parallel import in_chunks, thread_count
from tossup.comparison.arms import (
    COLUMNS,
    SMALLEST_TAIL,
    Arms,
    Contrast,
    Kind,
    Summary,
    arm_names,
    chosen_names,
    count_arms,
)
from tossup.distributions import Beta, Gamma, Hurdle, Integrable, InverseGamma, Normal, StudentT

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from numpy.typing import ArrayLike, NDArray

Exact: TypeAlias = Integrable | Hurdle

KINDS = {"difference": ContrastKind.DIFFERENCE, "lift": ContrastKind.LIFT}

_QUANTILE = Function.QUANTILE  # looking up an enum's member is slow for a request's path
_CHUNK = 16_384  # arms in one call to a kernel: enough to release the GIL, few enough for Ctrl-C
_HURDLE_COST = 64  # a Hurdle arm counts as this many others in a chunk, since it is much slower
_TAIL_ROUNDING = 0.99  # 1 - q may round to a little under SMALLEST_TAIL

# The kernels' limits on each parameter, from which a refusal is explained.
_SHAPES = (kernels.MIN_SHAPE, kernels.MAX_SHAPE)
_SIZES = (1 / kernels.MAX_SIZE, kernels.MAX_SIZE)
_LIMITS = {
    "a": _SHAPES,
    "b": _SHAPES,
    "shape": _SHAPES,
    "rate": _SIZES,
    "scale": _SIZES,
    "df": (kernels.MIN_DF, kernels.MAX_SIZE),
}
_SHAPE_LIMITS: dict[type, tuple[float, float]] = {
    Hurdle: (2, kernels.MAX_ORDERS),
    InverseGamma: (kernels.MIN_DF, kernels.MAX_SHAPE),
}


class Integrated(Arms):
    """Independent arms of one of the families that the integrator knows."""

    __slots__ = ("_posterior", "_workers")
    _posterior: Exact

    def __init__(self, posterior: Exact, workers: int) -> None:
        self._posterior = posterior
        self._workers = workers

    @property
    def shape(self) -> tuple[int, ...]:
        return self._posterior.batch_shape

    @property
    def prior(self) -> str:
        return self._posterior.describe_prior()

    @property
    def is_rate(self) -> bool:
        return isinstance(self._posterior, Beta)

    def named(self, names: Iterable[object] | None) -> tuple[Self, tuple[str, ...]]:
        if self._posterior.names is None:
            return self, arm_names(names, count_arms(self.shape))
        names, picks = chosen_names(names, self._posterior.names)
        chosen = self if picks is None else type(self)(self._posterior[..., picks], self._workers)
        return chosen, arm_names(names, count_arms(chosen.shape))

    def rank(self, minimize: bool, with_prob: bool, with_loss: bool) -> Any:
        posterior = self._posterior
        if with_loss and type(posterior) is StudentT:
            self._require_means(posterior)
        if self._workers == 1:
            found = rank_one(posterior.family, posterior.parameters, minimize, with_prob, with_loss)
            if found is not None:
                return found
        found = self.integrate(kernels.rank, with_prob + with_loss, minimize, with_prob, with_loss)
        return tuple(found) if with_prob and with_loss else found[0]

    def handicapped_loss(self, handicaps: Floats, minimize: bool) -> Floats:
        if isinstance(self._posterior, StudentT):
            self._require_means(self._posterior)
        losses: Floats = self.integrate(kernels.shifted_loss, 1, minimize, inputs=handicaps[np.newaxis])[0]
        return losses

    def value_remaining(self, level: float, minimize: bool) -> Floats:
        chances = self.rank(minimize, with_prob=True, with_loss=False)[np.newaxis]
        lifts: Floats = self.integrate(kernels.value_remaining, 1, minimize, level, per_arm=False, inputs=chances)[0]
        return np.abs(lifts)

    def chance_beaten(self, arm: NDArray[np.intp], margin: float, minimize: bool) -> Floats:
        inputs = np.asarray(arm, float)[np.newaxis, ..., np.newaxis]
        chances: Floats = self.integrate(kernels.chance_beaten, 1, minimize, margin, per_arm=False, inputs=inputs)[0]
        return chances

    def summarise(self, control: int | None, level: float, minimize: bool) -> tuple[Summary, None]:
        posterior = self._posterior
        options = (minimize, -1 if control is None else control, level)
        fields = None
        if self._workers == 1:
            fields = kernels.summarise_one(posterior.family, posterior.parameters, *options)
        if fields is None:
            fields = self.integrate(kernels.summarise, len(COLUMNS), *options)
        return Summary._make(fields), None

    def contrast(self, kind: Kind, control: Self) -> Contrast:
        return ExactContrast(kind, self._posterior, control._posterior, self._workers)

    @staticmethod
    def _require_means(posterior: StudentT) -> None:
        if count_arms(posterior.batch_shape) > 1:
            problem = "has df = {}; with 1 degree of freedom or fewer the expected loss is infinite"
            require(posterior.df > 1, problem, posterior.df)

    def integrate(
        self,
        kernel: Callable[..., int],
        fields: int,
        *options: object,
        per_arm: bool = True,
        inputs: Floats | None = None,
    ) -> Floats:
        """Run a batch kernel on every experiment, giving axes (field, *experiments[, arm]).

        The kernel writes `fields` results for each experiment, or for each arm if `per_arm`. It is passed any `inputs`,
        which have axes (field, *experiments, column), and then the `options`.
        """
        posterior, parameters = self._posterior, self._posterior.parameters
        experiments, arms = self.shape[:-1], count_arms(self.shape)
        size = math.prod(experiments)
        out = np.empty((fields, size, arms if per_arm else 1))
        extra = [] if inputs is None else [np.ascontiguousarray(inputs).reshape(len(inputs), size, inputs.shape[-1])]
        # Parameters that are held as separate arrays are stacked a chunk at a time, to save memory.
        if isinstance(parameters, tuple):
            parameters = tuple(column.reshape(size, arms) for column in parameters)
        else:
            parameters = parameters.reshape(len(parameters), size, arms)

        def work(rows: slice) -> None:
            if isinstance(parameters, tuple):
                chunk = np.array([column[rows] for column in parameters], order="C")
            else:
                chunk = parameters[:, rows]
            failed = kernel(posterior.family, chunk, out[:, rows], *[array[:, rows] for array in extra], *options)
            if failed >= 0:
                _refuse(posterior, tuple(map(int, np.unravel_index(rows.start + failed, experiments))))

        cost = _HURDLE_COST if type(posterior) is Hurdle else 1
        in_chunks(work, size, max(_CHUNK // arms // cost, 1), self._workers)
        return out.reshape((fields, *experiments, arms) if per_arm else (fields, *experiments))


class IntegratedContrast(Contrast):
    """A contrast that is integrated afresh at each point."""

    __slots__ = ("_family",)
    _family: type[Exact]

    @property
    def is_rate(self) -> bool:
        return self._family is Beta

    def cdf(self, x: ArrayLike) -> Floats:
        return self._evaluate(Function.CDF, points(x))

    def pdf(self, x: ArrayLike) -> Floats:
        return self._evaluate(Function.PDF, points(x))

    def ppf(self, q: ArrayLike) -> Floats:
        q = probabilities(q)
        tail = np.minimum(q, 1 - q)
        low, high = self.support()
        if tail.min(initial=1) >= SMALLEST_TAIL:
            return self._evaluate(_QUANTILE, q).clip(low, high)
        too_far = (tail > 0) & (tail < _TAIL_ROUNDING * SMALLEST_TAIL)
        if too_far.any():
            raise ValueError(f"q must be 0, 1, or at least {SMALLEST_TAIL:g} from both, not {q[too_far][0]}")
        # At 0 and 1 the answer is an end of the support, so the kernel is given a harmless stand-in.
        inner = self._evaluate(Function.QUANTILE, np.where(tail == 0, 0.5, q))
        return np.where(q == 0, low, np.where(q == 1, high, np.clip(inner, low, high)))[()]

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Floats, Floats]:
        if not (type(confidence) is float and 0 <= confidence <= 1):
            return super().interval(confidence)
        # Both ends are found in one call, since they share most of their work.
        tail = (1 - confidence) / 2
        low, high = self.ppf(np.array([tail, 1 - tail]).reshape((2,) + (1,) * self._batch_ndim()))
        return low, high

    def _batch_ndim(self) -> int:
        """The number of axes in its batch of pairs."""
        raise NotImplementedError

    def support(self) -> tuple[float, float]:
        """The lowest and highest possible values."""
        if self._kind == "lift":
            return -1.0 if self._family in (Beta, Gamma, Hurdle, InverseGamma) else -np.inf, np.inf
        return (-1.0, 1.0) if self._family is Beta else (-np.inf, np.inf)

    def _evaluate(self, function: Function, x: Floats) -> Floats:
        """The kernel's function at `x`, which is broadcast against the pairs."""
        raise NotImplementedError


class ExactContrast(IntegratedContrast):
    """The contrast of two independent arms."""

    __slots__ = ("_pair", "_workers")

    def __init__(self, kind: Kind, treatment: Exact, control: Exact, workers: int) -> None:
        if {type(treatment), type(control)} == {Normal, StudentT}:
            # A normal is a Student's t with vast degrees of freedom.
            treatment, control = (
                StudentT(kernels.MAX_SIZE, arm.loc, arm.scale) if isinstance(arm, Normal) else arm
                for arm in (treatment, control)
            )
        if treatment.family != control.family:
            families = f"{type(treatment).__name__} and {type(control).__name__}"
            raise TypeError(f"treatment and control must be of one family, not {families}")
        if isinstance(treatment, Hurdle) and isinstance(control, Hurdle) and treatment.has_unit != control.has_unit:
            raise ValueError("one arm has no orders to set its scale; build both arms in one Hurdle, and index it")
        if control.batch_shape == treatment.batch_shape:
            parameters: Any = np.empty((len(control.parameters), *control.batch_shape, 2))
            parameters[..., 0], parameters[..., 1] = control.parameters, treatment.parameters
        else:
            pairs = zip(control.parameters, treatment.parameters, strict=True)
            parameters = [np.moveaxis(stack(("control", "treatment"), *pair), 0, -1) for pair in pairs]
        self._pair = control.from_parameters(parameters, None)  # arm 0 is the control, and arm 1 the treatment
        check_range(self._pair)
        self._kind, self._family, self._workers = kind, type(control), thread_count(workers)

    def sf(self, x: ArrayLike) -> Floats:
        return self._evaluate(Function.SF, points(x))

    def _batch_ndim(self) -> int:
        return len(self._pair.batch_shape) - 1

    def __repr__(self) -> str:
        return f"{self._kind}({self._pair[..., 1]!r}, {self._pair[..., 0]!r})"

    def _evaluate(self, function: Function, x: Floats) -> Floats:
        pair, kind = self._pair, KINDS[self._kind]
        most_points = kernels.SHARED_QUANTILES if function is _QUANTILE else 1
        if len(pair.batch_shape) == 1 and 0 < x.size <= most_points:
            found = kernels.contrast_one(pair.family, pair.parameters, tuple(x.ravel().tolist()), kind, function)
            if found is not None:
                return found.reshape(x.shape)[()]

        batch = pair.batch_shape[:-1]
        shape = np.broadcast_shapes(x.shape, batch)
        is_shared = function is _QUANTILE and has_few_points_each(shape, batch)
        inputs = np.broadcast_to(x, shape)
        if not is_shared:
            inputs = inputs[np.newaxis]
        if inputs.shape[1:] != batch:  # each point then gets its own copy of its pair
            pair = type(pair)(*(np.broadcast_to(values, (*shape, 2)) for values in pair.parameters))
        found = Integrated(pair, self._workers).integrate(
            kernels.contrast, len(inputs), kind, function, per_arm=False, inputs=inputs[..., np.newaxis]
        )
        return found if is_shared else found[0]


def has_few_points_each(shape: tuple[int, ...], batch: tuple[int, ...]) -> bool:
    """Whether points of this shape are a few for each entry of the batch, as the ends of an interval are.

    A kernel takes such points together, since they share most of their work.
    """
    return len(shape) > 0 and shape[1:] == batch and 0 < shape[0] <= kernels.SHARED_QUANTILES


def _conditions(
    family: type[Exact], values: Floats | tuple[Floats, ...]
) -> Iterator[tuple[NDArray[np.bool_], str, list[Floats]]]:
    """Yield each of the integrator's limits as arguments for `require`: where it holds, a message, and its values."""
    parameters = dict(zip(family.parameter_names, values, strict=True))
    for name, column in parameters.items():
        if name in _LIMITS:
            low, high = _SHAPE_LIMITS.get(family, _SHAPES) if name == "shape" else _LIMITS[name]
            problem = f"has {name} = {{}}; comparisons support {low:g} to {high:g}"
            yield (column >= low) & (column <= high), problem, [column]
    if "loc" in parameters:
        loc, scale = parameters["loc"], parameters["scale"]
        problem = f"has loc = {{}} and scale = {{}}; comparisons support a ratio up to {kernels.MAX_LOC_TO_SCALE:g}"
        yield np.abs(loc) <= kernels.MAX_LOC_TO_SCALE * scale, problem, [loc, scale]


def in_range(family: type[Exact], parameters: Floats | tuple[Floats, ...]) -> NDArray[np.bool_]:
    """Which arms the integrator supports."""
    stacked = np.ascontiguousarray(parameters)
    return kernels.supported(family.family, stacked.reshape(len(stacked), -1)).reshape(stacked.shape[1:])


def check_range(posterior: Exact) -> None:
    """Raise for the first arm whose parameters the integrator does not support."""
    if in_range(type(posterior), posterior.parameters).all():
        return
    for valid, problem, shown in _conditions(type(posterior), posterior.parameters):
        require(valid, problem, *shown)


def _refuse(posterior: Exact, experiment: tuple[int, ...]) -> NoReturn:
    """Explain why a kernel had no answer for this experiment."""
    arms = posterior[experiment]
    try:
        check_range(arms)
    except ArmError as error:
        raise ArmError((*experiment, *error.index), error.problem) from None
    raise ValueError(f"the answer for {arms!r} depends on magnitudes beyond the range of a float")
