"""Analyse a table of experiment data. The engine that holds it reduces it to sums; kernels do the rest.

In the engine, through narwhals:

source, days   the columns that are needed, and events rolled up to units
reduce         the group-by; `sketch` is another, for caps and quantiles

From its cells to a result:

layout         one row for each experiment and arm; `periods` deals with what changes from day to day
metrics        what each kind adds up; `fits` and `covariates` make posteriors of those sums
results        one metric's columns, with `sample_ratio`'s checks
analyze        the entry; `report` shows what it found
"""

from tossup.tables.analyze import analyze
from tossup.tables.metrics import Conversion, Count, Mean, Metric, Quantile, Ratio
from tossup.tables.report import Analysis

__all__ = ["Analysis", "Conversion", "Count", "Mean", "Metric", "Quantile", "Ratio", "analyze"]
