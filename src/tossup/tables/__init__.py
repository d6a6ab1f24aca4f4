"""Analyse a table of experiment data. The engine that holds it reduces it to sums; kernels do the rest.

metrics    what to add up for each kind of metric, and the posterior that those sums give
reduce     the group-by, through narwhals
layout     from the group-by's cells to one row for each experiment and arm
analyze    batched comparisons of those rows; `report` shows them
"""

from tossup.tables.analyze import analyze
from tossup.tables.metrics import Conversion, Count, Mean, Metric, Ratio
from tossup.tables.report import Analysis

__all__ = ["Analysis", "Conversion", "Count", "Mean", "Metric", "Ratio", "analyze"]
