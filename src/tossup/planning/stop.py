"""All of the stopping rules. Users import them from `tossup.stop`, which describes them."""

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
