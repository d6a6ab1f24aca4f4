"""Decide between options under uncertainty: Bayesian A/B/n tests, decisions, bandits and particles."""

from tossup._config import __version__, show_config
from tossup.comparison import Comparison, compare, difference, expected_loss, lift, prob_best, value_remaining
from tossup.distributions import Beta, Gamma, Normal, StudentT
