# Quadrature for independent arms, from the bottom up:
#
#   point, radau   positions with twice the digits, and the rule of 16 nodes
#   pearson        the families, reduced to the same few numbers
#   hurdle         the density of the one that has no closed form
#   panel          the nodes of one panel, and each arm's density at them
#   step_size      how long the next panel may be
#   integrator     the sweep down the real line
#   race           every arm's chance and loss from that, and the upset of two that are far apart
#   contrast       differences and lifts, as races with one arm moved
#   quantile       the inverse of a contrast's CDF
#   fourier        two arms that are nearly normal, for several experiments at once
#   lattice        more arms that are nearly normal, on evenly spaced nodes
#   questions      what is asked of pairs: answered by that where its error is bounded, and else by the sweep
#   gauss, level   the rule that condenses a grid, and arms given their shared level
#   pooling        pooled arms, as a mixture of independent ones
#   evidence       Bayes factors for the gaps between arms, which need no quadrature
#   comparison     Python's entries, which check sizes and loop over experiments
