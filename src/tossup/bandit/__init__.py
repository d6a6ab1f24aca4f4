"""A Thompson-sampling bandit for use inside requests."""

from tossup.bandit.bandit import Bandit

__all__ = ["Bandit"]
