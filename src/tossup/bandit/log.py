"""A log of choices, as off-policy evaluation reads it: checked columns, and each policy's probabilities in them.

A row's *residual* is its reward less any model's prediction of it. `evaluation` defines the other terms.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import real_array
from tossup._core.sampling.off_policy import MAX_PROBABILITY, MIN_PROBABILITY, Policy, add_up, describe
from tossup.particles.weights import warn_unreliable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.pareto import Largest

# A reward must be smaller than this, so that its cube is a float.
_MAX_REWARD = 1e100
# The arms' probabilities in a row must add up to within this of 1.
_TOTAL_TOLERANCE = 1e-3
# There is a warning if more than this share of a policy's choices are of arms that the log lacks.
_MAX_UNLOGGED_SHARE = 0.005
# The median of about this many rows, or more, stands for that of all.
_MEDIAN_SAMPLE = 500


class Column(NamedTuple):
    """Rewards or residuals, with their summary statistics."""

    values: Floats
    typical: float  # roughly their median, about which sums are taken so that they keep their digits
    mean: float
    variance: float
    third_moment: float  # about the mean
    least: float
    most: float
    is_binary: bool


class Sums(NamedTuple):
    """Sums over the rows, of the errors and shares that `off_policy.Policy` defines.

    For the difference of two policies, the positive shares and the negative have a `Sums` each.
    """

    errors: float
    squared_errors: float
    errors_by_shares: float
    shares: float
    squared_shares: float
    residuals: float  # of share * (residual - typical residual)
    influence: float  # of share * |reward - typical reward|, which is how far the row moves the value
    squared_influence: float


def _describe(values: Floats) -> Column:
    stride = (len(values) // _MEDIAN_SAMPLE) | 1  # It is made odd, since two arms often take turns.
    sample = values[::stride].copy()
    sample.partition(len(sample) // 2)
    typical = float(sample[len(sample) // 2])
    return Column(values, typical, *describe(values, typical))


def require_labels_alike(**columns: object) -> None:
    """Raise an error if pandas columns have different indexes, since they are read by position."""
    first_of_length: dict[int, tuple[str, Any]] = {}
    for name, column in columns.items():
        index: Any = getattr(column, "index", None)
        if hasattr(index, "equals"):
            first, first_index = first_of_length.setdefault(len(index), (name, index))
            if not index.equals(first_index):
                raise ValueError(f"{first} and {name} have different indexes; put them in one order, or pass arrays")


def _require_rows(valid: ArrayLike, values: Floats, name: str, rule: str) -> None:
    """Raise an error that names the first row that is not valid, and the rule that it breaks."""
    if not np.all(valid):
        place = np.unravel_index(np.argmin(valid), values.shape)
        raise ValueError(f"row {place[0]} has the {name} {values[place]:g}; {rule}")


def _require_probabilities(probabilities: Floats, name: str) -> None:
    if not (probabilities.min() >= 0 and probabilities.max() <= MAX_PROBABILITY):
        valid = (probabilities >= 0) & (probabilities <= MAX_PROBABILITY)
        _require_rows(valid, probabilities, f"{name} probability", "it must be from 0 to 1")


def _require_sizes(values: Floats, name: str) -> None:
    _require_rows(np.abs(values) < _MAX_REWARD, values, name, "it must be finite, and within 1e100")


class Log:
    """The checked columns of a log. The arguments are those of `evaluate_policy`.

    With `predicted`, the `residuals` are set when the first policy is read, since that gives the number of arms.
    """

    def __init__(
        self, rewards: ArrayLike, logged: ArrayLike, chosen: ArrayLike | None, predicted: ArrayLike | None
    ) -> None:
        values = real_array(rewards, "rewards")
        if values.ndim != 1 or len(values) < 2:
            raise ValueError(
                f"rewards must be a flat array, with one for each of two or more rows, not shape {values.shape}"
            )
        self.rows = len(values)
        self.rewards = self.residuals = _describe(self._column(values, "rewards"))
        if not -_MAX_REWARD < self.rewards.least <= self.rewards.most < _MAX_REWARD or math.isnan(self.rewards.mean):
            _require_sizes(values, "reward")
        self._probabilities_by_policy: dict[str, Floats] = {}
        self._logged = self._column(logged, "logged")
        self._chosen = None if chosen is None else self._column(chosen, "chosen")
        self._predicted = None if predicted is None else self._table(predicted, "predicted")

    def read_policy(self, name: str, policy: ArrayLike) -> Policy:
        """Read a policy in either of the forms that `evaluate_policy` takes."""
        if self._chosen is None:
            probabilities, expected = self._column(policy, name), None
        else:
            probabilities, expected = self._read_table(name, policy, self._chosen)
        self._probabilities_by_policy[name] = probabilities
        return Policy(probabilities, self._logged, expected)

    def add_up(self, first: Policy, second: Policy | None = None, largest: Largest | None = None) -> tuple[Sums, Sums]:
        """The sums for the positive shares and for the negative, of the first policy less any second.

        The same pass checks the probabilities, and offers the shares to `largest`.
        """
        residuals, rewards = self.residuals, self.rewards
        sums = add_up(first, second, residuals.values, residuals.typical, rewards.values, rewards.typical, largest)
        if sums is None:  # Some probability is out of range, so find which.
            valid = (self._logged > MIN_PROBABILITY) & (self._logged <= MAX_PROBABILITY)
            _require_rows(valid, self._logged, "logged probability", "it must be above 0, and at most 1")
            for name, probabilities in self._probabilities_by_policy.items():
                _require_probabilities(probabilities, name)
        assert sums is not None
        positive, negative = sums
        return Sums._make(positive), Sums._make(negative)

    def _read_table(self, name: str, policy: ArrayLike, chosen_values: Floats) -> tuple[Floats, Floats | None]:
        """From every arm's probability, find the chosen arms', and any model's expected reward for the policy."""
        table, predicted = self._table(policy, name), self._predicted
        arms = table.shape[1]
        totals = table @ np.ones(arms)
        if arms:
            _require_probabilities(table, name)
        if not (totals.min() > 1 - _TOTAL_TOLERANCE and totals.max() < 1 + _TOTAL_TOLERANCE):
            rule = "the arms' must add up to 1; with one for each row, leave chosen= out"
            _require_rows(np.abs(totals - 1) < _TOTAL_TOLERANCE, totals, f"total {name} probability", rule)
        chosen = _positions(chosen_values, arms)
        unlogged = np.bincount(chosen, minlength=arms) == 0
        if unlogged.any() and (shares := table.mean(axis=0) * unlogged).sum() > _MAX_UNLOGGED_SHARE:
            warn_unreliable(
                f"{shares.sum():.1%} of the {name} policy's choices are of arms that the log lacks, such as arm "
                f"{shares.argmax()}, so it cannot say what they earn"
            )
        if predicted is None:
            return _at_chosen(table, chosen), None
        if predicted.shape[1] != arms:
            raise ValueError(f"predicted has {predicted.shape[1]} arms, but {name} has {arms}")
        if self.residuals is self.rewards:
            _require_sizes(predicted, "predicted reward")
            self.residuals = _describe(self.rewards.values - _at_chosen(predicted, chosen))
        expected = np.einsum("ij,ij->i", table, predicted)
        return _at_chosen(table, chosen), np.broadcast_to(expected, self.rows)

    def _column(self, given: ArrayLike, name: str) -> Floats:
        """One value for each row. A single number stands for all."""
        values = real_array(given, name)
        if values.ndim == 0:
            return np.broadcast_to(values, self.rows)
        if values.shape != (self.rows,):
            hint = ". For every arm's probability, pass chosen= too" if values.ndim == 2 else ""
            raise self._misshapen(name, "one value for each", values, hint)
        return values if values.flags.aligned else values.copy()

    def _table(self, given: ArrayLike, name: str) -> Floats:
        """An array with axes (row, arm). A single row stands for all."""
        values = real_array(given, name)
        if values.ndim == 1:
            return values[np.newaxis]
        if values.ndim != 2 or len(values) != self.rows:
            raise self._misshapen(name, "a row for each of them, of every arm's value", values)
        return values

    def _misshapen(self, name: str, wanted: str, values: Floats, hint: str = "") -> ValueError:
        return ValueError(
            f"there are {self.rows:,} rewards, so {name} must have {wanted}, not shape {values.shape}{hint}"
        )


def _positions(chosen: Floats, arms: int) -> NDArray[np.intp]:
    with np.errstate(invalid="ignore"):
        positions = chosen.astype(np.intp)
    if not (positions.min() >= 0 and positions.max() < arms and (positions == chosen).all()):
        rule = f"it must be a position from 0 to {arms - 1}"
        _require_rows(np.isin(chosen, np.arange(arms)), chosen, "chosen arm", rule)
    return positions


def _at_chosen(table: Floats, chosen: NDArray[np.intp]) -> Floats:
    picked: Floats = table[0].take(chosen) if len(table) == 1 else table[np.arange(len(table)), chosen]
    return picked
