# Random draws, and what is summed over them:
#
#   sampler     blocks of uniform, normal, Gamma, Beta, t and Dirichlet draws
#   generator   the sampler behind NumPy's calling conventions
#   ranking     P(best) and loss from draws, a block at a time
#   composite   draws from Hurdle and Dirichlet posteriors, ranked as they are made
#   weights     sums under importance weights, and resampling
