"""Each arm's chance to be best, the risk of choosing it, and the value left in the experiment."""

from __future__ import annotations

from tossup._checks import Floats
from tossup._core import comparison as kernels
from tossup._core.comparison import rank_one
from tossup.comparison.exact import check_level, integrate, require_means
from tossup.distributions import Integrable


def _check(posterior):
    if not isinstance(posterior, Integrable):
        raise TypeError(posterior)


def prob_best(posterior: Integrable, *, minimize: bool = False, workers: int = 1) -> Floats:
    if workers == 1 and (result := rank_one(posterior._family, posterior._parameters, minimize, False)) is not None:
        return result
    return integrate(kernels.rank, posterior, 1, minimize, True, False, workers=workers)[0]


def expected_loss(posterior: Integrable, *, minimize: bool = False, workers: int = 1) -> Floats:
    require_means(posterior)
    if workers == 1 and (result := rank_one(posterior._family, posterior._parameters, minimize, True)) is not None:
        return result
    return integrate(kernels.rank, posterior, 1, minimize, False, True, workers=workers)[0]


def value_remaining(posterior: Integrable, level: float = 0.95, *, minimize: bool = False, workers: int = 1) -> Floats:
    return integrate(kernels.value_remaining, posterior, 1, minimize, check_level(level), per_arm=False, workers=workers)[0]
