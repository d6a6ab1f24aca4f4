"""The first stage: the engine that holds the rows reduces them to `Moments`, in a fixed number of passes.

engines      what narwhals leaves to each engine
days         a time column's days
source       the columns that are needed, and the units that are left out
readings     a metric's values in each row, unit or day of a unit
histograms   the passes that caps and quantiles need
cells        the group-by, whose result `keys` numbers
passes       all of them, in order

Where metrics come from `event_tables`, `joins` makes a source of each table and window, from the first `exposures` and
with times on one `clock`, by `matching` their units. `combining` then puts their cells together.
"""
