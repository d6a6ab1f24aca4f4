# Quadrature for independent arms. The sweep answers everything, from the bottom up:
#
#   point, radau   positions with twice the digits, and the rule of 16 nodes
#   pearson        the families, reduced to the same few numbers
#   hurdle         the density of the one that has no closed form
#   panel          the nodes of one panel, and each arm's density at them
#   step_size      how long the next panel may be
#   integrator     the sweep down the real line
#   race           every arm's chance and loss from that, and the upset of two that are far apart
#   contrast       differences and lifts, as races with one arm moved
#   quantile       the inverse of a contrast's CDF, by the secants of `search`
#
# Quicker methods each say where they hold, and leave the rest to it:
#
#   fourier        two arms that are nearly normal, from their cumulants
#   series         the chances and losses of two Beta arms, at any counts
#   mellin         the quantiles of a lift or of a Hurdle, at any counts; and in `saddle`, their chances
#   convolution    the difference of two arms with few events
#   behrens_fisher the quantiles of two t arms with few degrees of freedom
#   newton         the steps to a quantile that those last three share
#   lattice        more than two arms that are nearly normal, on evenly spaced nodes
#   revenue        more than two Hurdle arms, likewise
#
# And these choose among them:
#
#   question       what is asked of a pair
#   questions      the queues that send it to `pair_lanes`, and what those leave to `one_pair`
#   gauss, level   the rule that condenses a grid, and arms given their shared level
#   pooling        pooled arms, as a mixture of independent ones
#   mixture        such a mixture's CDF and quantiles
#   expectation    the loops behind the expectation of a user's function
#   evidence       Bayes factors for the gaps between arms, which need no quadrature
#   crossing       the boundaries of a group-sequential test
#   tasks          what is done for each experiment
#   comparison     Python's entries, which check sizes
