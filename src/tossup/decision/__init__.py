"""Choose the action with the least expected loss, and put a price on more data.

decide       `decide`, which takes a `Regret`, integrates any other loss if it can, and otherwise samples
regret       `Regret`: the loss for picking an arm, which `comparison` integrates
expectation  the integral of any other loss, under one distribution
report       `Decision`, which `decide` returns
information  what further trials, or perfect information, are worth
"""

from tossup.decision.decide import decide
from tossup.decision.information import value_of_information
from tossup.decision.regret import Regret
from tossup.decision.report import Decision

__all__ = ["Decision", "Regret", "decide", "value_of_information"]
