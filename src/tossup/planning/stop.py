"""Rules for ending an experiment.

`AlwaysValid` and `GroupSequential` ask whether to ship a variant in place of the control, which is the first arm. The
others look for the best arm, and treat all arms alike.
"""

from tossup.planning.best_arm import Evidence, ExpectedLoss, FixedHorizon, ProbBest, ValueRemaining
from tossup.planning.rule import Rule
from tossup.planning.sequential import AlwaysValid, GroupSequential

__all__ = [
    "AlwaysValid",
    "Evidence",
    "ExpectedLoss",
    "FixedHorizon",
    "GroupSequential",
    "ProbBest",
    "Rule",
    "ValueRemaining",
]
