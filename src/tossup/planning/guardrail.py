"""`Guardrail`: a metric that a variant must not harm, as a plan needs to know it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import real_number
from tossup.planning.outcomes import read_baseline

if TYPE_CHECKING:
    from tossup.planning.outcomes import Deviation, Outcome


@dataclass(frozen=True)
class Guardrail:
    """A metric that must be shown to stay within a margin, for the ``guardrails=`` of a `Design`.

    Parameters
    ----------
    baseline : float
        The control's rate; or with `sd`, its mean.
    margin : float
        The relative worsening that it may suffer: 0.02 is 2%.
    minimize : bool
        Whether lower is better, as for errors. It must be given.
    sd, correlation : float, optional
        As for `Design.simulate`.

    Examples
    --------
    >>> errors = ts.Guardrail(baseline=0.10, margin=0.05, minimize=True)
    >>> design = ts.Design(visitors_per_day=4000, guardrails={"errors": errors})
    """

    baseline: float
    margin: float
    _: KW_ONLY
    minimize: bool
    sd: Deviation = None
    correlation: float = 0.0

    def __post_init__(self) -> None:
        fields = vars(self)
        fields.update({name: real_number(fields[name], name) for name in ("baseline", "correlation")})
        fields.update(margin=check_margin(self.margin, "margin"), minimize=bool(self.minimize))
        guardrail_outcome(self)  # This checks that the metric can exist.
        if isinstance(self.sd, np.generic):
            fields["sd"] = self.sd.item()


def guardrail_outcome(guardrail: Guardrail) -> Outcome:
    """The model of a guardrail's metric."""
    _, outcome = read_baseline(guardrail.baseline, guardrail.sd, guardrail.correlation)
    return outcome


def check_margin(margin: object, name: str) -> float:
    size = real_number(margin, name)
    if not 0 <= size < 1:
        raise ValueError(f"{name} must be a fraction from 0 to 1, not {size:g}; 2% is 0.02")
    return size


def check_min_lift(min_lift: object) -> float:
    size = real_number(min_lift, "min_lift")
    if not -1 < size < 1:
        raise ValueError(f"min_lift must be a fraction between -1 and 1, not {size:g}; 2% is 0.02")
    return size
