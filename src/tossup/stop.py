"""Rules for ending an experiment.

`AlwaysValid` and `GroupSequential` ask whether to ship a variant in place of the control, which is the first arm. The
others look for the best arm, and treat all arms alike.
"""

from tossup.planning.stop import (
    AlwaysValid,
    Evidence,
    ExpectedLoss,
    FixedHorizon,
    GroupSequential,
    ProbBest,
    Rule,
    ValueRemaining,
)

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
