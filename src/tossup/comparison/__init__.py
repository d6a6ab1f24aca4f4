"""Which arm is best, by how much, and at what risk.

arms                          `Arms`: the questions that any posterior can answer, and their limits
exact, mixed, sampled         the ways of answering them; `draws` reads whatever is sampled
dispatch                      `as_arms`, which picks the way
ranking, contrasts, summary   the public functions, each a question put to `as_arms`
sequential                    the evidence that arms differ, which may be looked at any number of times
report, cells                 `Comparison`; and the headers, cells and notes that it shares with `Analysis`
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
