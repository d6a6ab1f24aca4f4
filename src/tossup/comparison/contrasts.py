"""The distribution of the difference, or the lift, between two arms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tossup._checks import Floats, broadcast, points, probabilities, stack
from tossup._core import comparison as kernels
from tossup._estimate import estimate
from tossup._parallel import thread_count
from tossup.comparison import sampled
from tossup.comparison.exact import SMALLEST_TAIL, check_range, integrate
from tossup.comparison.sampled import DRAWS, Posterior
from tossup.distributions import Beta, Gamma, Hurdle, Integrable, Normal, StudentT
from tossup.distributions.composite import NO_ORDERS

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike

    from tossup.random import Seed

Kind = Literal["difference", "lift"]


class Contrast:
    """The distribution of a treatment's difference from a control, or of its lift over it.

    Methods broadcast their argument against the arms, as in `scipy.stats`.
    """

    __slots__ = ("_kind",)
    _kind: Kind

    def cdf(self, x: ArrayLike) -> Floats:
        """P(contrast <= x)."""
        raise NotImplementedError

    def pdf(self, x: ArrayLike) -> Floats:
        """The density at `x`."""
        raise NotImplementedError

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile function: the inverse of `cdf`."""
        raise NotImplementedError

    def sf(self, x: ArrayLike) -> Floats:
        """P(contrast > x). At 0, this is the chance that the treatment is the higher."""
        return 1 - self.cdf(x)

    def median(self) -> Floats:
        """The median, which unlike the mean of a lift always exists."""
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Floats, Floats]:
        """The equal-tailed interval that holds this much of the probability."""
        tail = (1 - probabilities(confidence, "confidence")) / 2
        return self.ppf(tail), self.ppf(1 - tail)


class ExactContrast(Contrast):
    """A contrast that is integrated afresh at each point."""

    __slots__ = ("_pair", "_workers")

    def __init__(self, kind: Kind, treatment: Integrable, control: Integrable, workers: int) -> None:
        if {type(treatment), type(control)} == {Normal, StudentT}:
            treatment, control = (
                StudentT(kernels.MAX_SIZE, arm.loc, arm.scale) if isinstance(arm, Normal) else arm
                for arm in (treatment, control)
            )
        if treatment._family != control._family:
            families = f"{type(treatment).__name__} and {type(control).__name__}"
            raise TypeError(f"treatment and control must be of one family, not {families}")
        parameters = (
            np.moveaxis(stack(("control", "treatment"), *pair), 0, -1)
            for pair in zip(control._parameters, treatment._parameters, strict=True)
        )
        self._pair = type(control)(*parameters)  # arm 0 is the control, and arm 1 the treatment
        check_range(self._pair)
        self._kind, self._workers = kind, thread_count(workers)

    def __repr__(self) -> str:
        return f"{self._kind}({self._pair[..., 1]!r}, {self._pair[..., 0]!r})"

    def cdf(self, x: ArrayLike) -> Floats:
        return self._evaluate("cdf", points(x))

    def pdf(self, x: ArrayLike) -> Floats:
        return self._evaluate("pdf", points(x))

    def ppf(self, q: ArrayLike) -> Floats:
        q = probabilities(q)
        tail = np.minimum(q, 1 - q)
        too_far = (tail > 0) & (tail < 0.99 * SMALLEST_TAIL)
        if too_far.any():
            raise ValueError(f"q must be 0, 1, or at least {SMALLEST_TAIL:g} from both, not {q[too_far][0]}")
        low, high = self.support()
        inner = self._evaluate("ppf", np.where(tail == 0, 0.5, q))
        return np.where(q == 0, low, np.where(q == 1, high, np.clip(inner, low, high)))[()]

    def support(self) -> tuple[float, float]:
        """The lowest and highest possible values."""
        if self._kind == "lift":
            return -1.0 if isinstance(self._pair, Beta | Gamma) else -np.inf, np.inf
        return (-1.0, 1.0) if isinstance(self._pair, Beta) else (-np.inf, np.inf)

    def _evaluate(self, function: str, x: Floats) -> Floats:
        pair = self._pair
        shape = np.broadcast_shapes(x.shape, pair.batch_shape[:-1])
        if shape != pair.batch_shape[:-1]:
            pair = type(pair)(*(np.broadcast_to(values, (*shape, 2)) for values in pair._parameters))
        inputs = np.broadcast_to(x, shape)[np.newaxis, ..., np.newaxis]
        options = (self._kind == "lift", function)
        result: Floats = integrate(
            kernels.contrast, pair, 1, *options, per_arm=False, inputs=inputs, workers=self._workers
        )[0]
        return result


class SampledContrast(Contrast):
    """A contrast known through draws. Every result carries its Monte Carlo error in ``std_error``."""

    __slots__ = ("_draws",)

    def __init__(self, kind: Kind, treatment: Any, control: Any, draws: int, rng: Seed) -> None:
        from tossup.random import default_rng

        pair = (treatment, control)
        if len({isinstance(arm, Hurdle) and NO_ORDERS in arm._describe_prior() for arm in pair}) > 1:
            raise ValueError("one arm has no orders to set its scale; build both arms in one Hurdle, and index it")
        generator = default_rng(rng)
        new, old = (sampled.as_draws(arm, draws, generator, arms=False) for arm in pair)
        if not np.array_equal(new.weights.log, old.weights.log):
            same_size = len(new.values) == len(old.values)
            fault = "weights differ" if same_size else f"sizes are {len(new.values):,} and {len(old.values):,}"
            raise ValueError(f"treatment and control must be paired draws, but their {fault}")
        # Broadcasting aligns the last axes, so the draws go there for a moment.
        high, low = broadcast(("treatment", "control"), *(np.moveaxis(arm.values, 0, -1) for arm in (new, old)))
        values = high - low if kind == "difference" else sampled.relative_gap(high, low)
        self._kind = kind
        self._draws = sampled.Draws(np.moveaxis(values, -1, 0), new.weights)

    def cdf(self, x: ArrayLike) -> Floats:
        return self._each(points(x), lambda values, x: self._draws.weights.moments(values <= x)[:2])

    def sf(self, x: ArrayLike) -> Floats:
        return self._each(points(x), lambda values, x: self._draws.weights.moments(values > x)[:2])

    def pdf(self, x: ArrayLike) -> Floats:
        """The share of draws in a narrow window about `x`, over its width."""
        weights = self._draws.weights

        def density(values: Floats, x: float) -> tuple[float, float]:
            low, high = weights.quantiles(values, np.array([0.25, 0.75]))
            if not 0 < high - low < np.inf:
                raise ValueError("most of the draws are tied or infinite, so they have no density")
            width = (high - low) * weights.ess**-0.25
            share, error, _ = weights.moments(np.abs(values - x) <= width / 2)
            return share / width, error / width

        return self._each(points(x), density)

    def ppf(self, q: ArrayLike) -> Floats:
        return self._each(probabilities(q), self._draws.weights.quantiles_and_errors)

    def _each(self, x: Floats, function: Callable[[Any, Any], Sequence[Any]]) -> Floats:
        columns = self._draws.columns()
        rows, x = np.broadcast_arrays(np.arange(len(columns)).reshape(self._draws.values.shape[1:]), x)
        found = [function(columns[row], point) for row, point in zip(rows.flat, x.flat, strict=True)]
        result: Floats = estimate(*np.transpose(found).reshape(2, *x.shape))
        return result


def _contrast(kind: Kind, treatment: Any, control: Any, workers: int, draws: int, rng: Seed) -> Contrast:
    if isinstance(treatment, Integrable) and isinstance(control, Integrable):
        return ExactContrast(kind, treatment, control, workers)
    if isinstance(treatment, Integrable) or isinstance(control, Integrable):
        kinds = f"{type(treatment).__name__} and {type(control).__name__}"
        raise TypeError(
            f"treatment and control must be of one kind, not {kinds}; against a number, use the arm's own sf"
        )
    return SampledContrast(kind, treatment, control, draws, rng)


def difference(
    treatment: Posterior, control: Posterior, *, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> Contrast:
    """The distribution of ``treatment - control``.

    Distributions are taken as independent, and broadcast against each other. Arrays of draws, and values
    from one set of particles, are taken as paired. The options are those of `prob_best`.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts([197, 93], [500, 200])
    >>> ts.difference(posterior[1], posterior[0]).sf(0.04).round(3)
    np.float64(0.773)
    """
    return _contrast("difference", treatment, control, workers, draws, rng)


def lift(
    treatment: Posterior, control: Posterior, *, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> Contrast:
    """The distribution of ``(treatment - control) / abs(control)``. See `difference`.

    Its mean may be infinite, so summarise it by its median. A quantile beyond 1e250 is given as inf.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts([0, 8], 200)
    >>> np.round(ts.lift(posterior[1], posterior[0]).interval(0.95), 3)
    array([  0.997, 352.273])
    """
    return _contrast("lift", treatment, control, workers, draws, rng)
