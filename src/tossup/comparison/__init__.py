"""Which arm is best, by how much, and at what risk."""

from tossup.comparison.contrasts import Contrast, difference, lift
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
