"""Plan an experiment by simulating it many times, and judge the real one by the same rule.

Each module imports only from those above it.

verdicts              the one rule for shipping, from how each variant stands on each metric
look, rule            what is known at one look, and what the rules that judge it share
boundaries            those of a group-sequential test
sequential, best_arm  the rules that compare variants with a control, and those that look for the best arm
stop                  all of those rules, as users import them
outcomes, guardrail   what visitors do, and the metrics that must not suffer
ramp, traffic         the shares of the visitors that each arm is to have
allocation            which arms simulated visitors are sent to
setup, storage        how an experiment is to be run, and that as JSON
judging               which of its days count, their boundaries, and the verdict on each
live                  the verdict on a real experiment, from its totals so far
classical             the fixed-horizon test's sample size, for comparison
truth, tally          what simulated visitors are really like, and the totals of what they have done
runs, table           plays many experiments day by day, and tabulates their outcomes by threshold
results               what that gives, and how it reads
sizing                the searches for a threshold, a length and a lift
design                `Design`: a setup, with the questions that simulating it answers
"""

from tossup.planning import stop
from tossup.planning.classical import classical_sample_size
from tossup.planning.design import Design
from tossup.planning.guardrail import Guardrail
from tossup.planning.ramp import Ramp
from tossup.planning.results import Plan, Simulation, Tradeoff

__all__ = ["Design", "Guardrail", "Plan", "Ramp", "Simulation", "Tradeoff", "classical_sample_size", "stop"]
