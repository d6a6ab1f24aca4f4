"""Thompson-sampling bandits for use inside requests. The request path is in the kernels' `serving`.

Values that never change:

evidence, roster   what has been seen of each arm, and which arms there are
ledger             whose evidence that is, so that it is counted once
state              all three, and how two states come together
storage            a state as JSON, with `fields` for its checks and `version_1` for its migration

And the objects that hold them:

base               what any bandit does off the request path
bandit, linear     the two policies
collection, store  many bandits by key, and their syncing through Redis
evaluation, log    what another policy would have earned, from a log of choices
"""

from tossup.bandit.bandit import Bandit
from tossup.bandit.collection import Bandits
from tossup.bandit.evaluation import PolicyValue, evaluate_policy
from tossup.bandit.linear import LinearBandit
from tossup.bandit.store import RedisStore

__all__ = ["Bandit", "Bandits", "LinearBandit", "PolicyValue", "RedisStore", "evaluate_policy"]
