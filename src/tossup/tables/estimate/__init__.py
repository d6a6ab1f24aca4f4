"""The second stage: from `Moments` to posteriors, their comparisons, and notes. Read `layout` first.

layout         the rows of a result: one for each arm at the end of each day
cumulative     running totals, turned into each day's own part
groupings      the entry, which runs all that follows for whole experiments and for their segments
observed       one metric's data in a layout, as its fit sees them
uncertainty    the one method behind every estimate and its error
covariates     the regression that narrows those errors
quantiles      the same estimates and errors for a quantile
fits           the posterior that each kind of metric makes of the estimates
pooling        the prior that an experiment's other segments give to each one
batches        the posteriors, compared
results        one metric's columns and notes
sample_ratio   whether the arms' sizes fit the split
trend          whether a lift fades or grows
multiplicity   which comparisons stand out from chance
"""
