# Quadrature for independent arms, from the bottom up:
#
#   point, radau   positions with twice the digits, and the rule of 16 nodes
#   pearson        the four families, reduced to the same few numbers
#   panel          the nodes of one panel, and each arm's density at them
#   step_size      how long the next panel may be
#   integrator     the sweep down the real line, which races the arms
#   contrast       differences and lifts, as races with one arm moved
#   quantile       the inverse of a contrast's CDF
#   gauss, level   the rule that condenses a grid, and arms given their shared level
#   pooling        pooled arms, as a mixture of independent ones
#   evidence       Bayes factors for the gaps between arms, which need no quadrature
#   comparison     Python's entries, which check sizes and loop over experiments
