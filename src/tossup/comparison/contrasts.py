"""The distribution of the difference, or the lift, between two arms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from tossup._checks import Floats, points, probabilities, stack
from tossup._core import comparison as kernels
from tossup._parallel import thread_count
from tossup.comparison.exact import SMALLEST_TAIL, check_range, integrate
from tossup.distributions import Beta, Gamma, Integrable, Normal, StudentT

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Kind = Literal["difference", "lift"]


class Contrast:
    """The distribution of a treatment's difference from a control, or of its lift over it.

    Methods broadcast their argument against the arms, as in `scipy.stats`.
    """

    __slots__ = ()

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

    __slots__ = ("_kind", "_pair", "_workers")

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


def difference(treatment: Integrable, control: Integrable, *, workers: int = 1) -> Contrast:
    return ExactContrast("difference", treatment, control, workers)


def lift(treatment: Integrable, control: Integrable, *, workers: int = 1) -> Contrast:
    return ExactContrast("lift", treatment, control, workers)
