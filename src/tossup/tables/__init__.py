"""Analyse a table of experiment data, in three stages. `analyze` is the entry.

aggregate   the engine that holds the rows reduces them to `moments`, as each metric's `needs` say
estimate    those become posteriors, comparisons and `notes`
render      and those a table, a report and a page

`metrics` has the kinds of metric, `events` the tables that they may come from, and `splits` the intended split.
`analysis` has the result. `looks` applies the rule for shipping to each of its days, and `case` joins one
experiment's days. `shipping` gives the verdict on that with its reasons, and `recommendation` holds it.
"""

from tossup.tables.analysis import Analysis
from tossup.tables.analyze import analyze
from tossup.tables.events import Events
from tossup.tables.metrics import Conversion, Count, Mean, Metric, Quantile, Ratio
from tossup.tables.recommendation import Recommendation

__all__ = [
    "Analysis",
    "Conversion",
    "Count",
    "Events",
    "Mean",
    "Metric",
    "Quantile",
    "Ratio",
    "Recommendation",
    "analyze",
]
