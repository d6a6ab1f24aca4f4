"""A log of choices, as off-policy evaluation reads it: checked columns, and each policy's chances in them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import real_array
from tossup._core.sampling.off_policy import LEAST_CHANCE, MOST_CHANCE, Policy, add_up, describe
from tossup.particles.weights import warn_unreliable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.pareto import Largest

_LARGEST = 1e100  # of a reward, whose cube must be a float
_UNLOGGED = 0.005  # the share of a policy's choices that may be of arms that the log lacks
_SAMPLE = 500  # rows or more, whose median stands for that of all


class Column(NamedTuple):
    """Rewards, or what a model leaves of them."""

    values: Floats
    typical: float  # about their median
    mean: float
    variance: float
    third: float  # their third central moment
    least: float
    most: float
    is_binary: bool


class Sums(NamedTuple):
    """Over rows, of the terms that `off_policy.Policy` defines. Shares are those on one side of 0."""

    errors: float
    squared_errors: float
    errors_by_shares: float
    shares: float
    squared_shares: float
    residuals: float  # times their shares, and less the typical one
    parts: float  # each row's in the value, apart from the typical reward
    squared_parts: float


def _describe(values: Floats) -> Column:
    sample = values[:: len(values) // _SAMPLE | 1].copy()  # an odd stride, since arms often take turns
    sample.partition(len(sample) // 2)
    typical = float(sample[len(sample) // 2])
    return Column(values, typical, *describe(values, typical))


def require_labels_alike(**columns: object) -> None:
    """Columns are read by position, which pandas' users would not expect of two that are in different orders."""
    first_of_length: dict[int, tuple[str, Any]] = {}
    for name, column in columns.items():
        index: Any = getattr(column, "index", None)
        if hasattr(index, "equals"):
            first, first_index = first_of_length.setdefault(len(index), (name, index))
            if not index.equals(first_index):
                raise ValueError(f"{first} and {name} have different indexes; put them in one order, or pass arrays")


def _require_rows(valid: ArrayLike, values: Floats, name: str, rule: str) -> None:
    if not np.all(valid):
        place = np.unravel_index(np.argmin(valid), values.shape)
        raise ValueError(f"row {place[0]} has the {name} {values[place]:g}; {rule}")


def _require_chances(chances: Floats, name: str) -> None:
    if not (chances.min() >= 0 and chances.max() <= MOST_CHANCE):
        _require_rows(
            (chances >= 0) & (chances <= MOST_CHANCE), chances, f"{name} probability", "it must be from 0 to 1"
        )


def _require_sizes(values: Floats, name: str) -> None:
    _require_rows(np.abs(values) < _LARGEST, values, name, "it must be finite, and within 1e100")


class Log:
    """The arguments are those of `evaluate_policy`."""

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
        if not -_LARGEST < self.rewards.least <= self.rewards.most < _LARGEST or math.isnan(self.rewards.mean):
            _require_sizes(values, "reward")
        self._unchecked: dict[str, Floats] = {}
        self._logged = self._column(logged, "logged")
        self._chosen = None if chosen is None else self._column(chosen, "chosen")
        self._model = None if predicted is None else self._table(predicted, "predicted")

    def read(self, name: str, policy: ArrayLike) -> Policy:
        if self._chosen is None:
            chances, expected = self._column(policy, name), None
        else:
            chances, expected = self._chances(name, policy, self._chosen)
        self._unchecked[name] = chances
        return Policy(chances, self._logged, expected)

    def add_up(self, first: Policy, second: Policy | None = None, largest: Largest | None = None) -> tuple[Sums, Sums]:
        """For the positive shares and for the negative. The same pass checks the chances."""
        residuals, rewards = self.residuals, self.rewards
        found = add_up(first, second, residuals.values, residuals.typical, rewards.values, rewards.typical, largest)
        if found is None:
            valid = (self._logged > LEAST_CHANCE) & (self._logged <= MOST_CHANCE)
            _require_rows(valid, self._logged, "logged probability", "it must be above 0, and at most 1")
            for name, chances in self._unchecked.items():
                _require_chances(chances, name)
        assert found is not None
        return Sums._make(found[0]), Sums._make(found[1])

    def _chances(self, name: str, policy: ArrayLike, chosen_values: Floats) -> tuple[Floats, Floats | None]:
        """Those of the chosen arms, from every arm's; and what the model predicts for the policy."""
        table, model = self._table(policy, name), self._model
        arms = table.shape[1]
        totals = table @ np.ones(arms)
        if arms:
            _require_chances(table, name)
        if not (totals.min() > 0.999 and totals.max() < 1.001):
            rule = "the arms' must add up to 1; with one for each row, leave chosen= out"
            _require_rows(np.abs(totals - 1) < 1e-3, totals, f"total {name} probability", rule)
        chosen = _positions(chosen_values, arms)
        unlogged = np.bincount(chosen, minlength=arms) == 0
        if unlogged.any() and (shares := table.mean(axis=0) * unlogged).sum() > _UNLOGGED:
            warn_unreliable(
                f"{shares.sum():.1%} of the {name} policy's choices are of arms that the log lacks, such as arm "
                f"{shares.argmax()}, so it cannot say what they earn"
            )
        if model is None:
            return _pick(table, chosen), None
        if model.shape[1] != arms:
            raise ValueError(f"predicted has {model.shape[1]} arms, but {name} has {arms}")
        if self.residuals is self.rewards:
            _require_sizes(model, "predicted reward")
            self.residuals = _describe(self.rewards.values - _pick(model, chosen))
        return _pick(table, chosen), np.broadcast_to(np.einsum("ij,ij->i", table, model), self.rows)

    def _column(self, given: ArrayLike, name: str) -> Floats:
        values = real_array(given, name)
        if values.ndim == 0:
            return np.broadcast_to(values, self.rows)
        if values.shape != (self.rows,):
            hint = ". For every arm's probability, pass chosen= too" if values.ndim == 2 else ""
            raise self._misshapen(name, "one value for each", values, hint)
        return values if values.flags.aligned else values.copy()

    def _table(self, given: ArrayLike, name: str) -> Floats:
        """With axes (row, arm). One row stands for all."""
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


def _pick(table: Floats, chosen: NDArray[np.intp]) -> Floats:
    picked: Floats = table[0].take(chosen) if len(table) == 1 else table[np.arange(len(table)), chosen]
    return picked
