"""Turn a model function into a tape, by running it once on stand-ins for arrays.

graph      operations on flat vectors, with repeats shared and the simplest rewrites applied
linear     shortcuts for long values that are linear in a few short ones
gradient   reverse-mode differentiation, which adds more of the same operations to the graph
schedule   from a graph to a tape: loops over long values, and rows of a workspace
symbolic   `Traced`, the stand-in: it has NumPy's shapes, and records into a graph
ufuncs     NumPy's and SciPy's ufuncs, as those operations
functions  NumPy's other functions, the same way
linalg     products and factorisations of small matrices, from those functions
"""

from tossup.inference.tracing import functions, linalg, ufuncs  # noqa: F401 (they fill in what Traced dispatches to)
from tossup.inference.tracing.graph import Graph, Node
from tossup.inference.tracing.symbolic import PARTICLES, MixingError, Traced, UntraceableError

__all__ = ["PARTICLES", "Graph", "MixingError", "Node", "Traced", "UntraceableError"]
