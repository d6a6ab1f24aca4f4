"""Choose the action with the least expected loss, and put a price on more data."""

from tossup.decision.decide import decide
from tossup.decision.information import value_of_information
from tossup.decision.regret import Regret
from tossup.decision.report import Decision

__all__ = ["Decision", "Regret", "decide", "value_of_information"]
