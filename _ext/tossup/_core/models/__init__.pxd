# Probability models:
#
#   statistics  sufficient statistics, which merge
#   conjugate   the posterior that a prior and those statistics give
#   densities   log densities, summed over observations
