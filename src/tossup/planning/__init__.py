"""Plan an experiment by simulating it many times, and tune its stopping rule.

Each module imports only from those above it.

look, stop            what is known at one look, and the rules that judge it
outcomes, allocation  what visitors do, and which arms they are sent to
classical             the fixed-horizon test's sample size, for comparison
setup                 how an experiment is to be run
runs, table           plays many experiments day by day, and tabulates their outcomes by threshold
results               what that gives, and how it reads
sizing                the searches for a threshold, a length and a lift
design                `Design`: a setup, with the questions that simulating it answers
"""

from tossup.planning import stop
from tossup.planning.classical import classical_sample_size
from tossup.planning.design import Design
from tossup.planning.results import Plan, Simulation, Tradeoff

__all__ = ["Design", "Plan", "Simulation", "Tradeoff", "classical_sample_size", "stop"]
