# Thompson sampling:
#
#   thompson      one choice among arms whose posteriors are known
#   reward_range  the lowest and highest real rewards, which make a bandit's default prior
#   bandit        a live bandit's evidence, and its request path
#   experiment    whole experiments, simulated day by day
