"""Analyse a table of experiment data. The engine that holds it reduces it to sums; kernels do the rest.

In the engine, through narwhals:

source, days   the columns that are needed, and events rolled up to units
reduce         the group-by; `sketch` is another, for caps and quantiles

From its cells to a result:

layout         one row for each experiment and arm; `periods` deals with what changes from day to day
metrics        what each kind adds up; `fits` and `covariates` make posteriors of those sums
batches        those posteriors, compared and judged; `segments` pools the parts of an experiment
results        one metric's columns, with `sample_ratio`'s checks
assembly       all of them, in one table
analyze        the entry

And on from there:

report         the rows, and how they read; `chance` counts the winners that luck would give
shipping       whether to ship
page, charts   the same for a browser
analysis       `Analysis`, which offers all of these
"""

from tossup.tables.analysis import Analysis
from tossup.tables.analyze import analyze
from tossup.tables.metrics import Conversion, Count, Mean, Metric, Quantile, Ratio
from tossup.tables.shipping import Recommendation

__all__ = ["Analysis", "Conversion", "Count", "Mean", "Metric", "Quantile", "Ratio", "Recommendation", "analyze"]
