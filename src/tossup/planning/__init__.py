"""Plan an experiment by simulating it many times, and tune its stopping rule."""

from tossup.planning import stop
from tossup.planning.classical import classical_sample_size
from tossup.planning.design import Design
from tossup.planning.results import Plan, Simulation, Tradeoff

__all__ = ["Design", "Plan", "Simulation", "Tradeoff", "classical_sample_size", "stop"]
