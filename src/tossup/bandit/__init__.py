"""A Thompson-sampling bandit for use inside requests.

state   the settings, a snapshot of each arm's `Statistics`, and the JSON that stores them
bandit  `Bandit`: checks, changes of arms, saving and sharing, around the kernel's request path
"""

from tossup.bandit.bandit import Bandit

__all__ = ["Bandit"]
