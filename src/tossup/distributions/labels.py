"""Series, frames and dicts are put in one order before their numbers are read, and their labels name the arms.

Without that, successes in the order (A, B) and trials in the order (B, A) would be paired wrongly, with no error.
pandas and Polars are recognised by their attributes, so that neither has to be imported.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tossup._checks import listing, real_array

Names = tuple[str, ...]

# Arguments of these types cannot carry labels, so a call that has no others can skip `align`.
UNLABELLED_TYPES = frozenset({list, tuple, np.ndarray, float, int, str, type(None)})

_MOST_NAMES = 10_000  # Longer indexes are still aligned, but are not worth keeping as text.


class Labels(NamedTuple):
    """What a distribution keeps of the labels that it was made from."""

    arms: Names | None  # None if they are too many, or if any repeats
    are_names: bool = True  # false for an unnamed integer index, which is only row numbers
    rows: Names | None = None  # a frame's index, which labels the experiments, unless it is row numbers

    @property
    def names(self) -> Names | None:
        return self.arms if self.are_names else None


NO_LABELS = Labels(None)


class _Labelled(NamedTuple):
    """One argument, split into its numbers and its labels."""

    values: Any  # an array or a distribution with the arms last, or a list with an entry for each arm
    arms: Any  # a pandas Index, or a list
    rows: Any = None  # the same, for a frame's experiments


def _split_labels(value: Any, *, arms_first: bool) -> _Labelled | None:
    """Split an argument into its numbers and its labels, or give None if it has no labels."""
    if type(value) in UNLABELLED_TYPES:
        return None
    if hasattr(value, "batch_shape"):  # a distribution
        if value.names is None:
            return None
        return _Labelled(value, list(value.names), getattr(value, "row_names", None))
    if hasattr(value, "ngroups") and arms_first:  # a pandas group-by
        value = dict(iter(value))
    if isinstance(value, Mapping):
        parts = list(value.values())
        return _Labelled(parts if arms_first else np.moveaxis(real_array(parts, "a dict"), 0, -1), list(value))

    index = getattr(value, "index", None)
    if not _is_pandas_index(index):
        index = None
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):  # a frame, with a column for each arm
        table = value.to_numpy()
        return _Labelled(list(table.T) if arms_first else table, list(value.columns), index)
    if index is None:
        return None
    if not arms_first:
        return _Labelled(value.to_numpy(), index)
    is_one_arms_samples = not len(value) or np.ndim(value.iloc[0]) == 0
    return None if is_one_arms_samples else _Labelled(list(value), index)


def _is_pandas_index(labels: object) -> bool:
    return hasattr(labels, "equals")


def _order(labels: Any, wanted: Any) -> list[int] | None:
    """Where each wanted label lies among `labels`, or None if they are in that order already."""
    if _is_pandas_index(labels) and labels.equals(wanted):
        return None
    have = [str(label) for label in labels]
    want = [str(label) for label in wanted]
    if have == want:
        return None
    if len(have) != len(want) or set(have) != set(want) or len(set(have)) < len(have):
        raise ValueError(f"the labels {listing(have)} do not match {listing(want)}, one to one")
    position = {label: i for i, label in enumerate(have)}
    return [position[label] for label in want]


def _are_row_numbers(labels: Any) -> bool:
    return bool(_is_pandas_index(labels) and labels.names == [None] and labels.dtype.kind == "i")


def _as_names(labels: Any) -> Names | None:
    """The labels as text, unless they are absent, too many, or not all different."""
    if labels is None or len(labels) > _MOST_NAMES:
        return None
    texts = tuple(map(str, labels))
    return texts if texts and len(set(texts)) == len(texts) else None


def align(values: Sequence[Any], *, arms_first: bool = False) -> tuple[list[Any], Labels]:
    """The values without their labels, in the order of the first that has any; and those labels.

    The arms go on the last axis. With `arms_first`, each arm has an array of its own, such as its samples, and a
    labelled value becomes a list of those.
    """
    split = [_split_labels(value, arms_first=arms_first) for value in values]
    arms = next((item.arms for item in split if item), None)
    rows = next((item.rows for item in split if item and item.rows is not None), None)
    aligned = list(values)
    for i, item in enumerate(split):
        if item is None:
            continue
        arm_order = _order(item.arms, arms)
        if arm_order is None:
            aligned[i] = item.values
        elif isinstance(item.values, list):
            aligned[i] = [item.values[j] for j in arm_order]
        else:
            aligned[i] = item.values[..., arm_order]
        if item.rows is not None and (row_order := _order(item.rows, rows)) is not None:
            aligned[i] = aligned[i][row_order]
    row_names = None if _are_row_numbers(rows) else _as_names(rows)
    return aligned, Labels(_as_names(arms), are_names=not _are_row_numbers(arms), rows=row_names)


def key_by_position(key: Any, names: Names | None) -> Any:
    """Turn a key that is an arm's name, or a list of names, into one for the last axis. Any other key is unchanged."""
    if isinstance(key, str):
        return ..., _position(key, names)
    if type(key) is list and key and isinstance(key[0], str):
        return ..., [_position(name, names) for name in key]
    return key


def _position(name: str, names: Names | None) -> int:
    if names is None or name not in names:
        raise KeyError(f"there is no arm named {name!r}; the arms' names are {names}")
    return names.index(name)


def names_after_indexing(names: Names, arms: NDArray[np.intp]) -> Names | None:
    """The names along the last axis of a selection, in which `arms` says which arm each entry came from.

    That axis is still one of arms only if every row has the same arms, and none of them twice.
    """
    if not arms.ndim or not arms.size:
        return None
    rows = arms.reshape(-1, arms.shape[-1])
    if not (rows == rows[0]).all() or len(set(rows[0])) < rows.shape[1]:
        return None
    return tuple(names[arm] for arm in rows[0])
