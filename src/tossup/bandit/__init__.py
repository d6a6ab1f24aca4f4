"""Thompson-sampling bandits for use inside requests. The request path is in the kernels' `serving`.

Values that never change:

arms               which arms there are
ledger             whose evidence a bandit holds, so that each piece counts once
state              both, with the settings; and how two states come together
storage            a state as JSON, with `fields` for its checks, and `version_1` and `version_2` for its migrations

The objects that hold them:

replica            passes evidence between the kernel and the ledger; and its `Link` to a store
base               what users call on any bandit, off the request path
bandit, linear     the two policies
collection         many bandits by key

Sharing a collection among workers:

stores             where the states are kept
syncing            the rounds that keep a worker in step, with its `feed` of changes and its `health`
lifecycle          forks and exits
listing            what a store holds, for the command

And apart from those:

evaluation, log    what another policy would have earned, from a log of choices
units              the rows of that log that share a page or a user
"""

from tossup.bandit.bandit import Bandit
from tossup.bandit.collection import Bandits
from tossup.bandit.evaluation import PolicyValue, evaluate_policy
from tossup.bandit.health import Health
from tossup.bandit.linear import LinearBandit
from tossup.bandit.stores.base import Store
from tossup.bandit.stores.redis import RedisStore
from tossup.bandit.stores.sql import SQLStore

__all__ = [
    "Bandit",
    "Bandits",
    "Health",
    "LinearBandit",
    "PolicyValue",
    "RedisStore",
    "SQLStore",
    "Store",
    "evaluate_policy",
]
