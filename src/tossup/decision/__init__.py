"""Choose the action with the least expected loss, and put a price on more data.

regret       `Regret`: the loss for picking an arm, which `comparison` integrates
expectation  the integral of any other loss, under one distribution
decide       the two together, or draws where neither applies; `report` shows the result
information  what further trials, or perfect information, are worth
"""

from tossup.decision.decide import decide
from tossup.decision.information import value_of_information
from tossup.decision.regret import Regret
from tossup.decision.report import Decision

__all__ = ["Decision", "Regret", "decide", "value_of_information"]
