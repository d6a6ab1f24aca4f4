"""Rows of a log that share a unit, such as a page or a user, and so may be correlated.

Units are taken to be independent. An estimate's error is a sum of one term for each row, so its variance is found by
adding those terms up within each unit before squaring them. That is the cluster-robust variance.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.sampling.off_policy import add_up_units, number_integers
from tossup._core.sampling.pareto import Largest

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.off_policy import Policy
    from tossup.bandit.log import Column, Log, Sums

# A unit with all the weight has no error but rounding, which must not be divided by 0.
_MAX_LEVERAGE = 1 - 1e-9


class UnitSums(NamedTuple):
    """Within each unit, the sums of the terms that `off_policy.Policy` defines."""

    rows: Floats
    shares: Floats
    errors: Floats  # corrected for leverage, so that their squares add up to the variance
    influence: Floats  # as in `Sums`
    correlation: float  # between the residuals of two rows in one unit, whatever the policy


class Units(NamedTuple):
    """Which unit each row is in."""

    codes: NDArray[np.intp]  # of each row, from 0
    number: int  # of different units

    def add_up(self, log: Log, policy: Policy, *, is_normalised: bool) -> UnitSums:
        """Sum each unit's rows, for a policy whose errors have been centred on its value."""
        residuals, rewards = log.residuals, log.rewards
        table = add_up_units(
            policy, self.codes, self.number, residuals.values, residuals.mean, rewards.values, rewards.typical
        )
        rows, deviations, shares, errors, influence = table.T.copy()

        # A unit pulls the estimate towards itself by its leverage, which is its share of the denominator, and so hides
        # some of its own error. This is Bell and McCaffrey's correction, CR2.
        leverage = shares if is_normalised else rows / log.rows
        errors /= np.sqrt(1 - np.minimum(leverage, _MAX_LEVERAGE))
        return UnitSums(rows, shares, errors, influence, _intraclass_correlation(residuals, rows, deviations))


def _intraclass_correlation(residuals: Column, rows: Floats, deviations: Floats) -> float:
    """The mean product of deviations over the pairs of rows that share a unit, as a share of the variance."""
    if not residuals.variance:
        return 1.0  # The log cannot say, so take the worst case.
    total_rows = len(residuals.values)
    products = deviations @ deviations - total_rows * residuals.variance
    pairs = rows @ rows - total_rows
    return min(max(float(products / pairs / residuals.variance), 0.0), 1.0)


def with_correlation(sums: Sums, unit_shares: Floats, correlation: float) -> Sums:
    """The sums of independent rows whose weighted total varies as much as that of these correlated ones."""
    squares = (1 - correlation) * sums.squared_shares + correlation * float(unit_shares @ unit_shares)
    return sums._replace(squared_shares=squares)


class Margins(NamedTuple):
    """How far an interval reaches below its estimate, and above it."""

    below: float
    above: float

    def widest(self, other: Margins) -> Margins:
        return Margins(max(self.below, other.below), max(self.above, other.above))


def score_margins(variance_term: float, shift: float) -> Margins:
    """The margins of a score interval, such as Wilson's, in which the variance changes with the true value.

    If the variance at a distance d above the estimate is v + slope * d, the ends solve d**2 = z**2 * (v + slope * d).
    The arguments are z**2 * v, and z**2 * slope / 2.
    """
    half_width = math.sqrt(shift * shift + variance_term)
    return Margins(below=half_width - shift, above=half_width + shift)


def margins_if_skewed(errors: Floats, z: float) -> Margins:
    """An interval's margins, from each unit's error.

    Where a few units earn much, a log that happens to hold too few of them has both a low value and a low error. So, as
    in Wilson's interval, the variance grows with the value, at the rate of the third moment over the second.
    """
    variance = float(errors @ errors)
    if not variance:
        return Margins(0, 0)
    third_moment = float((errors * errors) @ errors)
    return score_margins(z * z * variance, shift=z * z / 2 * third_moment / variance)


def norm(values: Floats) -> float:
    """The root of the sum of squares."""
    return math.sqrt(values @ values)


def effective_number(weights: Floats) -> float:
    """Kish's effective sample size, or 0 if there is no weight."""
    squares = float(weights @ weights)
    return float(weights.sum()) ** 2 / squares if squares else 0.0


def upper_tail(weights: Floats) -> Floats:
    """The largest weights in ascending order, for a Pareto fit."""
    largest = Largest(len(weights))
    largest.add(weights)
    # Equal weights that were added up in different orders differ in their last digits. Rounding restores the ties.
    return largest.in_order().astype(np.float32).astype(np.float64)


def read_units(unit: Any, rows: int) -> Units | None:
    """Number the IDs. The result is None if no two rows share one."""
    if isinstance(unit, str | bytes):
        raise TypeError(f"unit must be a column of IDs, such as log[{unit!r}], not a name")
    if str(getattr(unit, "dtype", "")) in ("Int128", "UInt128"):  # of Polars, which NumPy cannot hold
        unit = unit.to_list()
    is_list = isinstance(unit, list | tuple)  # NumPy would turn [1, "1", nan] into strings
    shape = (len(unit),) if is_list else np.shape(unit)
    if shape != (rows,):
        raise ValueError(f"there are {rows:,} rewards, so unit must have one ID for each, not shape {shape}")
    if is_list:
        units = _number_objects(unit)
    elif hasattr(unit, "factorize"):  # pandas, which knows its own types and their missing values
        codes, distinct = unit.factorize()
        _require_present(codes < 0)
        units = Units(np.ascontiguousarray(codes, np.intp), len(distinct))
    else:
        units = _number_array(np.asanyarray(unit))
    if units.number == 1:
        raise ValueError(f"all {rows:,} rows have the same unit, and an error can be found only from two or more units")
    return None if units.number == rows else units


def _number_array(ids: NDArray[Any]) -> Units:
    if hasattr(ids, "mask"):
        _require_present(np.ma.getmaskarray(ids))
    kind = ids.dtype.kind
    if kind in "fmM":  # floats, durations and dates
        _require_present(np.isnan(ids))
    if kind == "f":
        ids = (ids.astype(np.float64) + 0.0).view(np.int64)  # Adding 0 gives -0 the bits of 0.
    elif kind not in "biumM":
        return _number_objects(ids.tolist())
    return Units(*number_integers(np.require(ids, np.int64, ["C", "A", "E"])))


def _number_objects(ids: Sequence[Any]) -> Units:
    code_of: dict[Any, int] = {}
    try:
        codes = np.array([code_of.setdefault(each, len(code_of)) for each in ids], np.intp)
    except TypeError as error:
        raise TypeError(f"unit must hold IDs, such as integers or strings ({error})") from None
    is_missing = np.array([_is_missing(each) for each in code_of])
    _require_present(is_missing[codes])
    return Units(codes, len(code_of))


def _is_missing(value: Any) -> bool:
    """None; NaN or NaT, which differ from themselves; or pandas' NA, which refuses to say."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True


def _require_present(is_missing: NDArray[np.bool_]) -> None:
    if is_missing.any():
        raise ValueError(
            f"row {is_missing.argmax()} has no unit; drop the rows whose ID is missing, or give each an ID of its own"
        )
