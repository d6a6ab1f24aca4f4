"""Labels are data. Series, frames and dicts are put in one order before their numbers are read, and name the arms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tossup._checks import ArmError, listing, real_array

Names = tuple[str, ...]
Method = TypeVar("Method", bound=Callable[..., Any])

UNLABELLED = frozenset({list, tuple, np.ndarray, float, int, str, type(None)})

_MOST_NAMES = 10_000


class Labels(NamedTuple):
    """What a distribution keeps of the labels that it was made from. An unnamed integer index is only row numbers."""

    arms: Names | None  # None if they are too many, or repeat
    are_names: bool = True
    rows: Names | None = None  # a frame's, unless they are row numbers

    @property
    def names(self) -> Names | None:
        return self.arms if self.are_names else None


UNNAMED = Labels(None)


class _Labelled(NamedTuple):
    values: Any  # with the arms last, or for samples and categories first
    arms: Any  # a pandas Index, or a list
    rows: Any = None  # a frame's experiments


def _read(value: Any, *, arms_first: bool) -> _Labelled | None:
    if type(value) in UNLABELLED:
        return None
    if hasattr(value, "batch_shape"):
        return None if value.names is None else _Labelled(value, list(value.names), value._labels.rows)
    if hasattr(value, "ngroups") and arms_first:  # a pandas group-by
        value = dict(iter(value))
    if isinstance(value, Mapping):
        parts = list(value.values())
        return _Labelled(parts if arms_first else np.moveaxis(real_array(parts, "a dict"), 0, -1), list(value))
    index = getattr(value, "index", None)
    index = index if hasattr(index, "equals") else None
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):
        table = value.to_numpy()
        return _Labelled(list(table.T) if arms_first else table, list(value.columns), index)
    if index is None or (arms_first and (not len(value) or np.ndim(value.iloc[0]) == 0)):  # that is one arm's samples
        return None
    return _Labelled(list(value) if arms_first else value.to_numpy(), index)


def _order(labels: Any, wanted: Any) -> list[int] | None:
    """Where each wanted label lies, or None if they are in that order already."""
    if hasattr(labels, "equals") and labels.equals(wanted):
        return None
    have, want = ([str(label) for label in side] for side in (labels, wanted))
    if have == want:
        return None
    if len(have) != len(want) or set(have) != set(want) or len(set(have)) < len(have):
        raise ValueError(f"the labels {listing(have)} do not match {listing(want)}, one to one")
    position = {label: i for i, label in enumerate(have)}
    return [position[label] for label in want]


def _are_row_numbers(labels: Any) -> bool:
    return bool(hasattr(labels, "equals") and labels.names == [None] and labels.dtype.kind == "i")


def _texts(labels: Any) -> Names | None:
    texts = None if labels is None or len(labels) > _MOST_NAMES else tuple(map(str, labels))
    return texts if texts and len(set(texts)) == len(texts) else None


def align(values: Sequence[Any], *, arms_first: bool = False) -> tuple[list[Any], Labels]:
    """The values without their labels, in the order of the first that has any; and those labels."""
    found = [_read(value, arms_first=arms_first) for value in values]
    arms = next((item.arms for item in found if item), None)
    rows = next((item.rows for item in found if item and item.rows is not None), None)
    plain = list(values)
    for i, item in enumerate(found):
        if item:
            plain[i], order = item.values, _order(item.arms, arms)
            if order is not None:
                plain[i] = [item.values[j] for j in order] if isinstance(item.values, list) else item.values[..., order]
            if item.rows is not None and (order := _order(item.rows, rows)) is not None:
                plain[i] = plain[i][order]
    return plain, Labels(_texts(arms), not _are_row_numbers(arms), None if _are_row_numbers(rows) else _texts(rows))


def by_label(*, arms_first: bool = False) -> Callable[[Method], Method]:
    """Make a constructor, or `update`, align its arguments and name its result."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def aligned(owner: Any, *args: Any, **options: Any) -> Any:
            is_new = isinstance(owner, type)
            values = (*args, *options.values())
            if UNLABELLED.issuperset(map(type, values)) and (is_new or owner._labels is UNNAMED):
                return method(owner, *args, **options)
            (_, *plain), labels = align([None if is_new else owner, *values], arms_first=arms_first)
            old = () if is_new else owner._labels.arms or ()
            if labels.arms and old != labels.arms and set(old) == set(labels.arms):
                raise ValueError(
                    f"the index {listing(labels.arms)} is the posterior's in another order. If it labels the arms, "
                    "give both indexes a name, as rename_axis does; if it does not, pass arrays"
                )
            try:
                result = method(owner, *plain[: len(args)], **dict(zip(options, plain[len(args) :], strict=True)))
            except ArmError as error:
                raise ArmError(error.index, error.problem, labels.names) from None
            return result._named(labels if labels.arms else result._labels)

        return aligned  # type: ignore[return-value]

    return decorate
