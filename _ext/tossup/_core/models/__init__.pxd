# Probability models:
#
#   arrays      a request's numbers, read and checked
#   statistics  sufficient statistics, which merge
#   conjugate   the posterior that a prior and those statistics give
#   blocks      two arms compared within days or strata; `accumulation` adds up a table's rows
#   fitting     the likelihood behind a fitted prior
#   columns     the operands of an elementwise function
#   densities   log densities
#   incomplete  the incomplete Beta and Gamma functions, from `expansion` and `fraction`
#   tails       every family's CDF, and `quantiles` its inverse
#   pointwise   Python's entries to those three
#
# And users' own models, once they are compiled:
#
#   special     functions of any float
#   operations  the elementwise instructions
#   tape        the loop that plays instructions on a block of particles
#   target      a log density and its gradient, from two tapes or from Python: all that the moves see
