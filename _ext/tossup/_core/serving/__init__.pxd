# Thompson sampling. The kernels have no state of their own:
#
#   arm_statistics  what is known of one arm, as a row of numbers that add and age
#   moments         what a linear arm's row has besides
#   waits           how late rewards come, and so how many trials are still pending
#   positions       how much each slot of a slate is seen
#   swings          comparing arms within hours, when all their rates move together
#   packing         rows as bytes
#   priors          a prior that follows the arms
#   thompson        one draw from every arm's posterior
#   choice          from those, a choice or a slate, and its probability
#   regression      dense algebra, and with it `fitting`: the posteriors of linear arms, in the steps of `refitting`
#   spreads         how far each feature varies, for `standardising` it and for weighing `outliers`
#   screening       which slopes keep a wide prior
#
# And what holds them together:
#
#   evidence        a table with a row for each arm, and its packed form, which Python stores and sends
#   arm_index       the arms by name
#   process         forks, and a stream for each thread
#   requests        the arguments of a call
#   recording       how an update is added to the evidence
#   engine          the rows of a live bandit, its clock, and the critical section that guards them
#   bandit          the policy with no context
#   linear          the policy on a vector of features
#   experiment      the visitors of simulated experiments
