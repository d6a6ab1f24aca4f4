"""The first stage: the engine that holds the rows reduces them to `Moments`, in a fixed number of passes.

An engine is a library of data frames, such as pandas or DuckDB, and narwhals gives them one interface. A unit is what
was randomised, usually a user. A cell is the units that share an experiment, a segment, a variant, a day and a cohort.
A unit's cohort is the day on which it was first seen.

passes        the entry, which runs the passes in order
engines       the operations that narwhals does not offer alike in every engine
source        the columns that are needed, and the units that are left out
days          the days of a time column
unit_values   expressions for a metric's values in each unit
histograms    the passes that caps and quantiles need
cells         the group-by
keys          the keys of its result, as whole numbers

These are for metrics that have tables of events:

joins          the entry, which makes a source for each table and window
exposures      each unit's first exposure
event_tables   reading and checking a table of events
clock          times as numbers, and the days that they fall on
matching       finding each event's unit
combining      the cells of all those sources as one set
"""
