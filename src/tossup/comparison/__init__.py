"""Which arm is best, by how much, and at what risk.

A public function passes its posterior to `as_arms`, which picks a method, and then calls that method's `Arms`.

ranking      `prob_best`, `expected_loss` and `value_remaining`
contrasts    `difference` and `lift`
summary      `compare`
report       `Comparison`, which `compare` returns
cells        the headers, cells and notes that `Comparison` shares with `Analysis`
sequential   Bayes factors between arms, which may be looked at any number of times

dispatch     `as_arms`
arms         the interfaces `Arms` and `Contrast`, and the checks on arms and their names
exact        independent arms, by integration
mixed        pooled arms, as a weighted sum of independent ones
sampled      everything else, by Monte Carlo
draws        turns such a posterior into weighted draws
"""

from tossup.comparison.arms import Contrast
from tossup.comparison.contrasts import difference, lift
from tossup.comparison.ranking import expected_loss, prob_best, prob_best_and_loss, value_remaining
from tossup.comparison.report import Comparison
from tossup.comparison.summary import compare

__all__ = [
    "Comparison",
    "Contrast",
    "compare",
    "difference",
    "expected_loss",
    "lift",
    "prob_best",
    "prob_best_and_loss",
    "value_remaining",
]
