"""The result of `decide`, and how it reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import Report, Result, number

if TYPE_CHECKING:
    from collections.abc import Hashable

    from tossup._checks import Floats


@dataclass(frozen=True, repr=False, eq=False)
class Decision(Result):
    """The expected loss of every action.

    Attributes
    ----------
    actions : tuple
        The keys of the mapping of losses, or the arms' indices for a `Regret`.
    expected_loss : ndarray
        With the actions on its last axis, after any axes of a batch.
    std_error : ndarray
        The Monte Carlo error of each expected loss: 0 where it was integrated.
    prior : str
        The prior, in words.
    """

    actions: tuple[Hashable, ...]
    expected_loss: Floats
    std_error: Floats
    prior: str

    @property
    def action(self) -> Any:
        """The Bayes action: that with the least expected loss. For a batch, an array of them."""
        return self._ranked(0)

    @property
    def runner_up(self) -> Any:
        """The next best action, or None if there is no other."""
        return self._ranked(1) if len(self.actions) > 1 else None

    @property
    def saving(self) -> Any:
        """How much less the Bayes action is expected to lose than the runner-up."""
        least = np.sort(self.expected_loss, axis=-1)[..., :2]
        return least[..., -1] - least[..., 0]

    def _ranked(self, place: int) -> Any:
        """The action at this place in the order of expected loss, where 0 is the best."""
        losses = self.expected_loss
        index = np.argsort(losses, axis=-1, kind="stable")[..., place] if place else losses.argmin(axis=-1)
        return np.array(self.actions)[index] if index.ndim else self.actions[index]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Actions that are not integers become strings.

        Returns
        -------
        dict
            The attributes by name, with "action" and "saving".
        """
        actions = [action if type(action) is int else str(action) for action in self.actions]
        return {
            "action": np.array(actions, dtype=object)[self.expected_loss.argmin(axis=-1), ...].tolist(),
            "actions": actions,
            "expected_loss": self.expected_loss.tolist(),
            "std_error": self.std_error.tolist(),
            "saving": self.saving.tolist(),
            "prior": self.prior,
        }

    def _report(self) -> Report:
        prior = f"Prior: {self.prior}."
        if self.expected_loss.ndim > 1:
            counts = np.bincount(self.expected_loss.argmin(axis=-1).ravel(), minlength=len(self.actions))
            rows = [[str(action), f"{count:,}"] for action, count in zip(self.actions, counts, strict=True)]
            return Report(["Action", "Times chosen"], rows, [f"{counts.sum():,} separate decisions.", prior])

        has_errors = self.std_error.any()
        header = ["Action", "Expected loss"]
        if has_errors:
            header.append("Std. error")
        rows = []
        for action, loss, error in zip(self.actions, self.expected_loss, self.std_error, strict=True):
            row = [str(action), number(loss, self.saving)]
            if has_errors:
                row.append(f"{error:.2g}")
            rows.append(row)
        if self.runner_up is None:
            return Report(header, rows, [f"Choose {self.action!r}, the only action.", prior])
        notes = [f"Choose {self.action!r}: it saves {number(self.saving)} on average over {self.runner_up!r}."]
        best_two = np.argsort(self.expected_loss)[:2]
        if self.saving < 2 * self.std_error[best_two].sum():
            notes.append("That saving is within the Monte Carlo error; use more draws to be sure of it.")
        return Report(header, rows, [*notes, prior])
