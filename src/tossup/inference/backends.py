"""The two ways to run a model function: on NumPy arrays, or on traced arrays that record a graph."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.arrays import Latent
from tossup.inference.tracing import PARTICLES, Graph, Node, Traced
from tossup.inference.tracing.linear import weighted_total
from tossup.inference.tracing.symbolic import aligned
from tossup.inference.tracing.ufuncs import evaluate
from tossup.random import stream_key

if TYPE_CHECKING:
    from collections.abc import Container, Mapping, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.inference.factors import Shape, Terms
    from tossup.random import Generator

SHAPE_ADVICE = (
    "Each particle is a row, so keep anything that depends on a latent two-dimensional: "
    "write x[:, [0]] for an entry, x.sum(axis=1, keepdims=True) for a total, beta @ X.T for a linear predictor, and "
    "np.take_along_axis to index by a latent. For a vector's distribution, use tossup's and not SciPy's"
)


class Backend:
    """Where a run's latents come from, and how its log densities are added up.

    A latent's value is `given`; or else it is computed from coordinates, if it has them; or else it is drawn.
    """

    size: int  # the number of particles
    given: Mapping[str, NDArray[Any]]
    sources: Sequence[Node] = ()  # when tracing, the graph's inputs and random draws so far
    with_likelihood = True  # False if only the latents and the distributions are wanted

    def has_coordinates(self, name: str) -> bool:
        raise NotImplementedError

    def coordinates(self, shape: Shape) -> Any:
        """Take the next coordinates, with this shape for each particle."""
        raise NotImplementedError

    def pseudo_data(self, shape: Shape) -> tuple[Any, Any]:
        """The two arrays that `centring` describes, for the coordinates that were last taken."""
        raise NotImplementedError

    def random(self, shape: Shape, op: Op, *operands: Any) -> Any:
        """Draws by one of the tape's random operations, with this shape for each particle."""
        raise NotImplementedError

    def total(self, terms: Terms, shape: Shape) -> Any:
        """Each particle's sum of weight * value, when both are broadcast to this shape. It is 0.0 if there are none."""
        raise NotImplementedError

    def as_latent(self, values: Any, dtype: type) -> Any:
        """The values as the model function is to see them."""
        raise NotImplementedError


class NumpyBackend(Backend):
    """Computes each statement at once.

    The latents named in `with_coordinates` take theirs from `position`, which has a row for each coordinate, while
    `pseudo_data` has a column. The function is handed arrays of `array_type`.
    """

    def __init__(
        self,
        size: int,
        rng: Generator,
        *,
        given: Mapping[str, NDArray[Any]] | None = None,
        with_coordinates: Container[str] = (),
        position: Floats | None = None,
        pseudo_data: Floats | None = None,
        array_type: type[Latent] = Latent,
        with_likelihood: bool = True,
    ) -> None:
        self.size = size
        self.given = given or {}
        self.with_likelihood = with_likelihood
        self._rng = rng
        self._array_type = array_type
        self._with_coordinates = with_coordinates
        self._position = position
        self._pseudo_data = pseudo_data
        self._rows = slice(0, 0)  # of the coordinates that were last taken

    def has_coordinates(self, name: str) -> bool:
        return name in self._with_coordinates

    def coordinates(self, shape: Shape) -> Floats:
        assert self._position is not None
        self._rows = slice(self._rows.stop, self._rows.stop + math.prod(shape))
        if self._rows.stop > len(self._position):
            raise ValueError(f"the model's shapes change with the number of particles. {SHAPE_ADVICE}")
        return np.array(self._position[self._rows].T, order="C").reshape(self.size, *shape)

    def pseudo_data(self, shape: Shape) -> tuple[Any, Any]:
        if self._pseudo_data is None:
            return 0.0, 0.0
        precision, shift = self._pseudo_data[:, self._rows].reshape(2, *shape)
        return precision, shift

    def random(self, shape: Shape, op: Op, *operands: Any) -> Any:
        return evaluate(op, operands, (self.size, *shape), stream_key(self._rng))

    def total(self, terms: Terms, shape: Shape) -> Any:
        total: Any = 0.0
        for term in terms:
            weight, value = map(np.asarray, term)
            nonzero = np.count_nonzero(weight)
            if not nonzero:
                continue
            product = weight * value
            if nonzero < weight.size:
                product = np.where(weight != 0, product, 0)
            particles = len(product) if product.ndim > len(shape) else 1
            rows = product.reshape(particles, -1)
            # Broadcasting to the whole shape would repeat each entry this many times.
            repeats = math.prod(shape) / rows.shape[1]
            total = total + rows.sum(axis=1) * repeats
        return total

    def as_latent(self, values: Any, dtype: type) -> Latent:
        if dtype is int:
            values = np.nan_to_num(values)
        array: Latent = self._array_type.of(np.array(values, dtype))
        array.setflags(write=False)
        return array


class TracingBackend(Backend):
    """Records each statement in a graph. Either every latent has coordinates, or every one is drawn."""

    size = PARTICLES

    def __init__(self, *, with_coordinates: bool) -> None:
        self.graph = Graph()
        self.given = {}
        self._with_coordinates = with_coordinates
        self.sources = self.graph.sources

    def _array(self, node: Node, shape: Shape) -> Traced:
        return Traced(self.graph, node, (PARTICLES, *shape))

    def _nodes(self, shape: Shape, *operands: Any) -> list[Node]:
        """The operands' nodes, broadcast to this shape."""
        _, nodes = aligned([self._array(self.graph.zero, shape), *operands])
        return nodes[1:]

    def has_coordinates(self, name: str) -> bool:
        return self._with_coordinates

    def coordinates(self, shape: Shape) -> Traced:
        return self._array(self.graph.input(None, math.prod(shape)), shape)

    def pseudo_data(self, shape: Shape) -> tuple[Traced, Traced]:
        precision = self.graph.variable(np.zeros(math.prod(shape)))
        shift = self.graph.variable(np.zeros(math.prod(shape)))
        return self._array(precision, shape), self._array(shift, shape)

    def random(self, shape: Shape, op: Op, *operands: Any) -> Traced:
        return self._array(self.graph.random(op, math.prod(shape), *self._nodes(shape, *operands)), shape)

    def total(self, terms: Terms, shape: Shape) -> Any:
        # Terms with the same value are merged, as the two logs in a Beta's density and in its Jacobian are.
        merged: dict[int, tuple[Any, Any]] = {}
        for weight, value in terms:
            if isinstance(weight, Traced) or np.count_nonzero(weight):
                if id(value) in merged:
                    earlier_weight, _ = merged[id(value)]
                    weight = weight + earlier_weight
                merged[id(value)] = weight, value
        graph = self.graph
        total = graph.zero
        for weight, value in merged.values():
            weights, values = self._nodes(shape, weight, value)
            total = graph.apply(Op.ADD, total, weighted_total(graph, weights, values, math.prod(shape)))
        return 0.0 if total is graph.zero else self._array(total, ())

    def as_latent(self, values: Traced, dtype: type) -> Traced:
        return values.like(values.node, dtype=np.dtype(dtype))
