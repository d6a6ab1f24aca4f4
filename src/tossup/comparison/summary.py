"""`compare`: everything about an experiment in one call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tossup._checks import ArmError, whole_number
from tossup._core import comparison as kernels
from tossup.comparison.exact import check_level, count_arms, integrate
from tossup.comparison.report import Comparison
from tossup.distributions import Beta, Integrable

if TYPE_CHECKING:
    from collections.abc import Iterable

_LETTERS = tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ")


def arm_names(names: Iterable[object] | None, arms: int) -> tuple[str, ...]:
    if names is None:
        return _LETTERS[:arms] if arms <= len(_LETTERS) else tuple(map(str, range(arms)))
    if isinstance(names, str):
        raise TypeError(f"names must be a list with a name for each arm, not the string {names!r}")
    texts = tuple(map(str, names))
    if len(texts) != arms:
        raise ValueError(f"there are {len(texts)} names for {arms} arms")
    if len(set(texts)) != arms:
        repeated = next(name for name in texts if texts.count(name) > 1)
        raise ValueError(f"two arms are named {repeated!r}")
    return texts


def _control_index(control: int | str | None, names: tuple[str, ...]) -> int | None:
    if control is None:
        return None
    if isinstance(control, str):
        if control not in names:
            raise ValueError(f"the control {control!r} is not among the arms {list(names)}")
        return names.index(control)
    index = whole_number(control, "control", -len(names))
    if index >= len(names):
        raise ValueError(f"control is {index}, but the arms are numbered 0 to {len(names) - 1}")
    return index % len(names)


def compare(
    posterior: Integrable,
    names: Iterable[object] | None = None,
    control: int | str | None = 0,
    level: float = 0.95,
    *,
    minimize: bool = False,
    workers: int = 1,
) -> Comparison:
    labels = arm_names(names, count_arms(posterior.batch_shape))
    index, level = _control_index(control, labels), check_level(level)
    options = (minimize, -1 if index is None else index, level)
    try:
        fields = integrate(kernels.summarise, posterior, 8, *options, workers=workers)
    except ArmError as error:
        raise ArmError(error.index, error.problem, labels) from None
    fields.flags.writeable = False
    best, loss, low, high, beats, lift, lift_low, lift_high = fields
    return Comparison(
        labels, posterior._estimate(), low, high, best, loss, beats, lift, lift_low, lift_high,
        index, level, bool(minimize), posterior._describe_prior(), isinstance(posterior, Beta),
    )  # fmt: skip
