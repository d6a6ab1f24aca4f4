"""`compare`: everything about an experiment in one call."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import ArmError, whole_number
from tossup.comparison import sampled
from tossup.comparison.exact import check_level, count_arms, summarise
from tossup.comparison.report import COLUMNS, Comparison
from tossup.comparison.sampled import DRAWS, Posterior
from tossup.distributions import Beta, Composite, Integrable
from tossup.particles import Particles

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tossup.random import Seed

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
    posterior: Posterior,
    names: Iterable[object] | None = None,
    control: int | str | None = 0,
    level: float = 0.95,
    *,
    minimize: bool = False,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Comparison:
    """Each arm's estimate, chance to be best, risk, and lift over the control.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        As for `prob_best`, which describes the options after `level` too.
    names : list, optional
        A name for each arm. The default is A, B, C and so on. For draws that have names, as particles and
        data frames do, it may choose among those.
    control : int, str or None
        The index or name of the arm that lifts are measured against.
    level : float
        The probability that each interval holds.

    Examples
    --------
    >>> result = ts.compare(ts.Beta.from_counts([680, 700], 1000, prior=(2, 2)), ["old", "new"])
    >>> result.champion, result.prob_best.round(3)
    ('new', array([0.167, 0.833]))
    """
    level = check_level(level)
    if not isinstance(posterior, Integrable):
        return _compare_draws(posterior, names, control, level, minimize=minimize, draws=draws, rng=rng)
    labels = arm_names(names, count_arms(posterior.batch_shape))
    index = _control_index(control, labels)
    try:
        fields = summarise(posterior, minimize, -1 if index is None else index, level, workers)
    except ArmError as error:
        raise ArmError(error.index, error.problem, labels) from None
    fields.flags.writeable = False
    best, loss, low, high, beats, lift, lift_low, lift_high = fields
    return Comparison(
        labels, posterior._estimate(), low, high, best, loss, beats, lift, lift_low, lift_high,
        index, level, bool(minimize), posterior._describe_prior(), isinstance(posterior, Beta),
    )  # fmt: skip


def _compare_draws(
    posterior: Posterior,
    names: Iterable[object] | None,
    control: int | str | None,
    level: float,
    *,
    minimize: bool,
    draws: int,
    rng: Seed,
) -> Comparison:
    wanted = [] if names is None or isinstance(names, str) else list(map(str, names))
    if isinstance(posterior, Particles) and wanted and all(name in posterior for name in wanted):
        posterior = posterior[wanted]
    sample = sampled.as_draws(posterior, draws, rng)
    own = sample.names or []
    if set(wanted) & set(own):  # names that the draws have already choose arms, and never relabel them
        if strays := [name for name in wanted if name not in own]:
            raise ValueError(f"there is no arm named {strays[0]!r}; the arms are {own}")
        sample = sample._replace(values=sample.values[..., [own.index(name) for name in wanted]])
    labels = arm_names(sample.names if names is None else wanted or names, sample.values.shape[-1])
    index = _control_index(control, labels)
    columns = sampled.summarise(sample, index, level, minimize=minimize)
    prior = "as in the model that made the draws"
    if isinstance(posterior, Composite):
        columns["mean"] = (posterior.mean(), np.zeros(posterior.batch_shape))
        prior = posterior._describe_prior()
    return Comparison(
        labels,
        **{name: value for name, (value, _) in columns.items()},
        control=index,
        level=level,
        minimize=bool(minimize),
        prior=prior,
        is_rate=False,
        std_error={name: columns[name][1] for name in COLUMNS},
    )
