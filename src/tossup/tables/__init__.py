"""Analyse a table of experiment data. `analyze` is the entry, and it works in three stages.

aggregate        The engine that holds the rows reduces them to sums.
estimate         Those become posteriors, comparisons and notes.
render           Those become a table, a printed report and a page.

What the caller gives:

metrics          the kinds of metric, and how to add one
events           a table of events that a metric may be made from
splits           the intended split of traffic

What passes between the stages:

needs            what a metric asks of the rows
moments          the sums that the first stage gives back
notes            what the second stage has to say about a row

The result, and the way from it to a decision:

analysis         what `analyze` returns
looks            the rule for shipping, applied at the end of each day
problem          one experiment, what is asked of it, and how its variants stand
shipping         the verdict on that, with its reasons in words
recommendation   what `Analysis.decide` returns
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
