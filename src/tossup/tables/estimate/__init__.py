"""The second stage: from `Moments` to posteriors, their comparisons, and notes.

layout         a row for each arm at the end of each day
totals         running totals, turned into each day's own part
uncertainty    the one method behind every estimate and its error; `covariates` and `quantiles` feed it
observed       one metric's data in a layout, as its fit sees them
fits           the posterior that each kind of metric makes of those estimates
batches        those posteriors, compared; `segments` pools the parts of an experiment
sample_ratio   whether the arms' sizes fit the split
trend          whether a lift fades or grows
discoveries    which comparisons stand out from chance
results        one metric's columns and notes
groupings      all of that, for the whole of each experiment and for its segments
"""
