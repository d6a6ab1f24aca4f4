# Comparisons of independent arms, by numerical integration. docs/method.md gives the overview and the accuracy.
#
# These words have one meaning throughout the folder:
#
#   race       the computation of each arm's chance to be the largest, and of its expected loss
#   leader     the arm with the highest mean
#   sweep      the general method: adaptive quadrature that moves down the real line, one panel at a time
#   panel      one interval of that quadrature, with its 16 nodes
#   contrast   the difference of two arms, or the lift of one over the other
#   pivot      the arm that a contrast is measured from, such as the control
#   deviation  a standard deviation
#   reach      the distance from a distribution's centre beyond which its tail is negligible
#   depth      how far out a tail is, as the negative logarithm of its mass. One unit of it is an e-fold
#   lane       one place in a short array on which the compiler uses vector instructions; see lanes.pxd
#   stride     the distance in memory between one arm's parameters, in doubles
#   per_x      1 / x, kept so that a loop multiplies instead of dividing
#
# A tuned constant is declared in a `cdef extern` block, with its value in quotes where a C name would be. The C
# compiler then sees a literal, which it can fold into the code.
#
# To follow a call, start at the entries for Python:
#
#   comparison      ranks, contrasts and summaries. It checks sizes, and `tasks` does the work for each experiment
#   pooling         pooled arms as a mixture of independent ones, from the model in `hierarchy` and the rule in `gauss`
#   mixture         the CDF and quantiles of such a mixture
#   expectation     the loops behind the expectation of a user's function
#   bayes_factors   Bayes factors for the gaps between arms, which need no quadrature
#   crossing        the boundaries of a group-sequential test
#
# The sweep can answer everything. From the bottom up, its parts are:
#
#   point           positions with twice the digits of a double
#   radau           the quadrature rule of 16 nodes
#   pearson         the families of distributions, reduced to the same few numbers
#   hurdle          the density of the one family that has no closed form
#   panel           the nodes of one panel, and each arm's density at them
#   step_size       how long the next panel may be
#   integrator      the sweep itself
#   race            every arm's chance and loss from a sweep, with a second sweep for a small tail probability
#   contrast        the CDF and density of a contrast, as races in which the pivot is shifted or scaled
#   quantile        the inverse of that CDF, by the secant method in `search`
#
# Quicker methods cover the common cases. Each says where it holds, and leaves the rest to the sweep:
#
#   fourier         two arms that are nearly normal, from their cumulants
#   series          the chances and losses of two Beta arms, at any counts
#   mellin          the quantiles of a lift or of a Hurdle, at any counts; `saddle` has their tail probabilities
#   convolution     the difference of two arms with few events
#   behrens_fisher  the quantiles of two Student's t arms with few degrees of freedom
#   newton          the steps towards a quantile that the last three share
#   trapezoid       more than two arms that are nearly normal, on evenly spaced nodes
#   hurdle_race     more than two Hurdle arms, likewise
#
# For two arms, these choose among the methods:
#
#   pair_query      what may be asked of a pair
#   query_queue     collects queries until they fill the lanes
#   pair_lanes      tries the methods that take many pairs at once
#   one_pair        tries the rest on each pair that is left, with the sweep last
