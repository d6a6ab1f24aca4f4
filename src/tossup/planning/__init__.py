"""Plan an experiment by simulating it many times, and judge the real one by the same rule.

Start with `design`. A *run* is one simulated experiment, and a *look* is one check of the data, at the end of a day.
A module imports only from those above it, except that any of them may name `Design` in an annotation.

verdicts              the rule for shipping, which combines a variant's checks on all of the metrics
look, rule            what is known at one look, and the base class of the stopping rules
boundaries            the boundaries of a group-sequential test
sequential, best_arm  the rules that compare variants with a control, and those that look for the best arm
stop                  all of those rules, gathered for `tossup.stop`
outcomes, guardrail   models of what a visitor does, and the metrics that must not suffer
ramp, traffic         the share of the visitors that each arm is planned to have
allocation            how simulated visitors are sent to the arms
description, storage  a design in sentences and as a dict, and its saved JSON
judging               which days are looks, their boundaries, and the verdict at each
live                  the verdict on a real experiment, from its totals so far
classical             the sample size of the fixed-horizon test, for comparison
scenario              the true rates of a simulation, and which winners they make right
runs                  the simulation itself, a day at a time
characteristics       a rule's error rates and duration at every threshold, from one set of runs
results               `Simulation`, `Tradeoff` and `Plan`
sizing                the searches for a threshold, a length and a lift
design                `Design`: how an experiment will be run, and the questions that it answers
"""

from tossup.planning import stop
from tossup.planning.classical import classical_sample_size
from tossup.planning.design import Design
from tossup.planning.guardrail import Guardrail
from tossup.planning.ramp import Ramp
from tossup.planning.results import Plan, Simulation, Tradeoff

__all__ = ["Design", "Guardrail", "Plan", "Ramp", "Simulation", "Tradeoff", "classical_sample_size", "stop"]
