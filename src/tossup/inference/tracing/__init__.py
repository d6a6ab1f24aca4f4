"""Turn a model function into a tape, by running it once on symbolic arrays.

A `Traced` array holds no numbers. Each NumPy operation on it adds a node to a `Graph`, which describes what is computed
for one particle. The gradient is then added to the same graph, and the nodes are scheduled as a tape's instructions.
A value's *entries* are its numbers for one particle. A *known* node is a table of data, which no latent affects.

symbolic   `Traced`, which has NumPy's shapes, types and views
ufuncs     NumPy's and SciPy's ufuncs, as a graph's operations
functions  NumPy's other functions, the same way
linalg     products and factorisations of small matrices, from those functions
graph      operations on flat vectors, with repeats shared and the simplest rewrites applied
linear     shortcuts for long values that are linear in a few short ones
gradient   reverse-mode differentiation
schedule   from a graph to a tape: loops over long values, and rows of a workspace
"""

from tossup.inference.tracing import functions, linalg, ufuncs  # noqa: F401 (they fill in what Traced dispatches to)
from tossup.inference.tracing.graph import Graph, Node
from tossup.inference.tracing.symbolic import PARTICLES, MixingError, Traced, UntraceableError

__all__ = ["PARTICLES", "Graph", "MixingError", "Node", "Traced", "UntraceableError"]
