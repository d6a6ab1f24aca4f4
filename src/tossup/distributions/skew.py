"""What skew does to the estimated variance of a small arm."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats


def with_unseen_tail(n: Floats, squares: Floats, skewness: Floats | float, pooled: Floats, largest: Floats) -> Floats:
    """A small arm that has missed its large values has a low mean and a low variance, and so looks surely worse.

    As in Wilson's interval, its variance is taken to be what it would be if its mean were a standard error higher,
    up to the arms' `pooled` variance. Arms near the `largest` in size need none of this, since their skews cancel.
    Nor does one with a scale of its own.
    """
    own, need = squares / n, np.clip(1.4 - 2 * n / largest, 0, 1)
    if not need.any() and own.all():
        return squares
    shortfall = (1 - own / pooled) / np.sqrt((2 + 1.5 * skewness**2) / n)  # in standard errors, if the arms are alike
    need = np.where(own > 0, need / (1 + (shortfall / 2.5) ** 8), 1)
    half = np.where(own > 0, skewness / 2, np.maximum(skewness, 1)) * np.sqrt(pooled / n)
    raised = np.minimum((half + np.sqrt(half**2 + own)) ** 2, pooled)
    return np.where(raised > own, n * (own + need * (raised - own)), squares)
