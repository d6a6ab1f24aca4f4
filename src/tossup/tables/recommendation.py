"""`Recommendation`: what `Analysis.decide` says to do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tossup._display import Report, Result
from tossup.planning.guardrail import check_margin
from tossup.tables.render.assembly import json_value

if TYPE_CHECKING:
    from tossup.tables.render.result_table import ResultTable

Verdict = Literal["ship", "keep", "continue"]
Status = Literal["passes", "fails", "unclear"]


class Check(NamedTuple):
    """How one variant stands on one metric."""

    variant: Any
    metric: str
    status: Status
    finding: str


class VariantStatus(NamedTuple):
    """How one variant stands on all of them."""

    variant: Any
    status: Literal["ships", "runner-up", "ruled out", "given up", "undecided", "not shown"]
    reason: str


@dataclass(frozen=True, repr=False, eq=False)
class Recommendation(Result):
    """What `Analysis.decide` says to do.

    Attributes
    ----------
    action : object
        The variant to ship, the control to keep it, or None to go on testing.
    verdict : {"ship", "keep", "continue"}
        Which of those it is.
    headline, reason : str
        That in a few words, such as "Ship B"; and a sentence that goes on to say why.
    metric : str
        The one that a variant must improve.
    guardrails : mapping of str to float
        The relative worsening that each other metric may suffer.
    checks : tuple of Check
        For each variant and each of those metrics, its ``status`` ("passes", "fails" or "unclear") and a ``finding``.
    where : mapping
        What picked the experiment, if there were several.
    min_lift : float
        The least gain that was asked for.
    variants : tuple of VariantStatus
        Each one's ``status`` and its ``reason``. It "ships"; is a "runner-up", which passed too; is "ruled out" by a
        check that failed; is "given up" by the plan; is "undecided"; or was "not shown" to pass by the test's end.
    has_mismatch : bool
        Whether a sample-ratio mismatch has stopped any decision.
    """

    action: Any
    verdict: Verdict
    headline: str
    reason: str
    metric: str
    guardrails: Mapping[str, float]
    checks: tuple[Check, ...]
    where: Mapping[str, Any]
    min_lift: float
    variants: tuple[VariantStatus, ...]
    has_mismatch: bool

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types.

        Returns
        -------
        dict
            The attributes by name.
        """
        return vars(self) | {
            "action": json_value(self.action),
            "checks": [check._asdict() | {"variant": json_value(check.variant)} for check in self.checks],
            "variants": [status._asdict() | {"variant": json_value(status.variant)} for status in self.variants],
            "guardrails": dict(self.guardrails),
            "where": {name: json_value(value) for name, value in self.where.items()},
        }

    def _report(self) -> Report:
        rows = [[str(variant), metric, status, finding] for variant, metric, status, finding in self.checks]
        return Report(["Variant", "Metric", "Status", "Finding"], rows, [self.reason], labels=4)


def read_guardrails(guardrails: Mapping[str, float] | None, primary: str, results: ResultTable) -> dict[str, float]:
    """Each guardrail's checked margin, from the argument or else from the design."""
    if not isinstance(guardrails, Mapping | None):
        raise TypeError(f"guardrails must map metrics to margins, such as {{'errors': 0.02}}, not {guardrails!r}")
    if guardrails is None and results.design is not None:
        guardrails = {name: guardrail.margin for name, guardrail in results.design.guardrails.items()}
    margins = {
        results.metric_named(name): check_margin(size, f"the margin for {name!r}")
        for name, size in (guardrails or {}).items()
    }
    if primary in margins:
        raise ValueError(f"{primary!r} is the metric to improve, so it cannot also be a guardrail")
    return margins
