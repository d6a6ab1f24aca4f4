"""`compare`: everything about an experiment in one call."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import ArmError, whole_number
from tossup.comparison.arms import check_level
from tossup.comparison.dispatch import DRAWS, Posterior, as_arms
from tossup.comparison.report import Comparison
from tossup.distributions import Conjugate, Integrable, LiftPrior, Pooled
from tossup.distributions.lift_prior import with_lift_prior

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tossup.random import Seed


def control_index(control: int | str | None, names: tuple[str, ...]) -> int | None:
    """The control's position among the arms, from its name or from an index that may be negative."""
    if control is None:
        return None
    if isinstance(control, bool | np.bool_) and str(control) in names:
        return names.index(str(control))
    if isinstance(control, str):
        if control not in names:
            raise ValueError(f"the control {control!r} is not among the arms {list(names)}")
        return names.index(control)
    index = whole_number(control, "control", -len(names))
    if index >= len(names):
        raise ValueError(f"control is {index}, but the arms are numbered 0 to {len(names) - 1}")
    if str(index) in names and names[index] != str(index):
        raise ValueError(
            f"control is {index}, which is the name of one arm and the position of another, {names[index]!r}; "
            f"give the name as text, as in control='{index}'"
        )
    return index % len(names)


def compare(
    posterior: Posterior,
    names: Iterable[object] | None = None,
    control: int | str | None = 0,
    level: float = 0.95,
    *,
    minimize: bool = False,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Comparison:
    """Each arm's estimate, chance to be best, risk, and lift over the control.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        As for `prob_best`.
    names : list, optional
        A name for each arm. The default is the posterior's own, or A, B, C and so on. Where arms have names already,
        it may choose among those.
    control : int, str or None
        The index or name of the arm that lifts are measured against.
    level : float
        The probability that each interval holds.
    minimize : bool
        Whether lower is better.
    lift_prior : LiftPrior, optional
        How large true lifts tend to be. Without one, the leader's lift is overstated.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    Comparison
        Arrays with an entry for each arm, which print as a table.

    Examples
    --------
    >>> result = ts.compare(ts.Beta.from_counts([680, 700], 1000, prior=(2, 2)), ["old", "new"])
    >>> result.champion, result.prob_best.round(3)
    ('new', array([0.167, 0.833]))
    """
    level = check_level(level)
    if isinstance(lift_prior, LiftPrior) and lift_prior.mean and isinstance(posterior, Integrable):
        # A prior with a mean shifts the variants away from the control, so the control must be known before pooling.
        chosen, names = as_arms(posterior).named(names)
        posterior = with_lift_prior(chosen.posterior, lift_prior, control_index(control, names) or 0)
        lift_prior = None
    arms, labels = as_arms(posterior, workers, draws, rng, lift_prior).named(names)
    index = control_index(control, labels)
    try:
        summary, errors = arms.summarise(index, level, minimize)
    except ArmError as error:
        raise ArmError(error.index, error.problem, labels) from None
    std_error = None if errors is None else errors._asdict()
    source = arms.posterior if isinstance(arms.posterior, Conjugate | Pooled) else None
    # The arguments follow the order of the fields. Keywords would build a dict on a request's path.
    return Comparison(labels, *summary, index, level, bool(minimize), arms.prior, arms.is_rate, std_error, source)
