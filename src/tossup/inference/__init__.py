"""Inference for models with no closed form, written as plain functions.

From a function to a log density:

factors, counts        distributions as formulas, with `vectors` and `bounded`; `catalogue` finds the one to use
model, runs            `Model`, which the function calls, and what one call of it records
backends               runs it on `arrays`, or under `tracing`, with `stand_ins` for parts of SciPy
labels                 follows the data's labels through a trace
interpreter, program   the function itself, run in NumPy, as a log density
tapes, compiled        the same from tapes, which are checked against it; and `compile_model`
plain                  models that run one particle at a time

From a log density to draws:

kernel                 the Markov steps, whose settings `adaptation` tunes, by `geometry` and `centring`
modes, tempering       the two ways to find the posterior
mcmc                   warm-up, and the draws that are kept; `evidence` bridges from those, and `diagnostics` warns
entry                  `infer` itself

From draws to answers:

results                what `infer` gives, with its `summary`
replay                 runs the model again, to predict and for `leave_one_out` and `to_arviz`
"""

from tossup.inference.compiled import CompiledModel, UncompiledModelWarning, compile_model
from tossup.inference.entry import infer
from tossup.inference.leave_one_out import LeaveOneOut
from tossup.inference.model import Model
from tossup.inference.results import Chains, Inferred
from tossup.inference.summary import Summary

__all__ = [
    "Chains",
    "CompiledModel",
    "Inferred",
    "LeaveOneOut",
    "Model",
    "Summary",
    "UncompiledModelWarning",
    "compile_model",
    "infer",
]
