# Probability models:
#
#   statistics  sufficient statistics, which merge
#   conjugate   the posterior that a prior and those statistics give
#   densities   log densities
#
# And users' own models, once they are compiled:
#
#   special     functions of any float
#   operations  the elementwise instructions
#   tape        the loop that plays instructions on a block of particles
#   target      a log density and its gradient, from two tapes or from Python: all that the moves see
