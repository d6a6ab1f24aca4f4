# The kernels. Each folder is one mechanism, and is compiled for every class of CPU:
#
#   integrating  P(best), losses and contrasts of independent arms, by quadrature
#   sampling     random draws, and sums over draws and weights
#   models       log densities, sufficient statistics and conjugate updates
#   serving      Thompson choices, for a live bandit and in simulated experiments
#
# Beside them, `family` numbers the distributions, `vecmath` has the elementary functions that all of them
# inline, `lanes` holds numbers side by side, `workspace` aligns scratch memory, `cpu` picks the build,
# and `drop_in` serves bayesian_testing alone.
