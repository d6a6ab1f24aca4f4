# Random draws, and what is summed over them:
#
#   sampler     blocks of uniform, normal, Gamma, Beta, t and Dirichlet draws
#   counts      blocks of Binomial and Poisson draws
#   families    a block from any family, made of those
#   generator   the sampler behind NumPy's calling conventions
#   estimate    a weighted mean's standard error
#   ranking     P(best) and loss from draws, a block at a time
#   composite   draws from Hurdle and Dirichlet posteriors, ranked as they are made
#   orders      draws of the drop-in's mean orders
#   weights     sums under importance weights
#   selection   quantiles under those weights
#   pareto      the shape of their tail
#   off_policy  sums over a bandit's log, weighted towards another policy
#   resampling  the scan that turns those weights into repeats
#   student_mixture  a mixture of t's, as a mass matrix and as a proposal
#   moves       Markov kernels for blocks of particles
#   bfgs        the climb from a block of particles to their modes
#   mixing      R-hat and effective sizes
