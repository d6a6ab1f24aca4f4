"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes.

densities  distributions, and contrasts between them
results    comparisons, analyses and decisions
timelines  experiments day by day, and the rules that stop them
draws      particles and Markov chains

This needs matplotlib, which tossup's ``plot`` extra installs.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("tossup.plot needs matplotlib: install tossup with its 'plot' extra") from error

from tossup.plot.densities import contrast, posteriors, updating
from tossup.plot.draws import particles, traces
from tossup.plot.results import intervals, losses
from tossup.plot.timelines import lift_by_day, prob_best_by_day, tradeoff, traffic

__all__ = [
    "contrast",
    "intervals",
    "lift_by_day",
    "losses",
    "particles",
    "posteriors",
    "prob_best_by_day",
    "traces",
    "tradeoff",
    "traffic",
    "updating",
]
