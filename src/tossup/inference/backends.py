"""The two ways to run a model function: on NumPy arrays, or on a trace."""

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

SHAPES = (
    "Each particle is a row, so keep anything that depends on a latent two-dimensional: "
    "write x[:, [0]] for an entry, x.sum(axis=1, keepdims=True) for a total, beta @ X.T for a linear predictor, and "
    "np.take_along_axis to index by a latent. For a vector's distribution, use tossup's and not SciPy's"
)


class Backend:
    """A latent's value is `given`, or comes from its coordinates if it is `placed`, or else is drawn from its prior."""

    size: int
    given: Mapping[str, NDArray[Any]]
    sources: Sequence[Node] = ()  # as a graph has them
    observes = True  # whether the likelihood is wanted

    def is_placed(self, name: str) -> bool:
        raise NotImplementedError

    def coordinates(self, shape: Shape) -> Any:
        """The next latent's."""
        raise NotImplementedError

    def pseudo_data(self, shape: Shape) -> tuple[Any, Any]:
        """For those, the precision of the normal observation that stands for the data, and that times its value."""
        raise NotImplementedError

    def random(self, shape: Shape, op: Op, *operands: Any) -> Any:
        raise NotImplementedError

    def total(self, terms: Terms, shape: Shape) -> Any:
        """Each particle's sum of weight * value, when both are broadcast to this shape. It is 0.0 if there are none."""
        raise NotImplementedError

    def hand_out(self, values: Any, dtype: type) -> Any:
        """As the model function is to see them."""
        raise NotImplementedError


class Arrays(Backend):
    """`position` has a row for each coordinate of the `placed` latents, and `pseudo_data` a column."""

    def __init__(
        self,
        size: int,
        rng: Generator,
        *,
        given: Mapping[str, NDArray[Any]] | None = None,
        placed: Container[str] = (),
        position: Floats | None = None,
        pseudo_data: Floats | None = None,
        kind: type[Latent] = Latent,
        observes: bool = True,
    ) -> None:
        self.size, self.given, self._rng, self._kind = size, given or {}, rng, kind
        self._placed, self._position, self._pseudo_data = placed, position, pseudo_data
        self._rows, self.observes = slice(0, 0), observes

    def is_placed(self, name: str) -> bool:
        return name in self._placed

    def coordinates(self, shape: Shape) -> Floats:
        assert self._position is not None
        self._rows = slice(self._rows.stop, self._rows.stop + math.prod(shape))
        if self._rows.stop > len(self._position):
            raise ValueError(f"the model's shapes change with the number of particles. {SHAPES}")
        return np.array(self._position[self._rows].T, order="C").reshape(self.size, *shape)

    def pseudo_data(self, shape: Shape) -> tuple[Any, Any]:
        return (0.0, 0.0) if self._pseudo_data is None else tuple(self._pseudo_data[:, self._rows].reshape(2, *shape))

    def random(self, shape: Shape, op: Op, *operands: Any) -> Any:
        return evaluate(op, operands, (self.size, *shape), stream_key(self._rng))

    def total(self, terms: Terms, shape: Shape) -> Any:
        total: Any = 0.0
        for term in terms:
            weight, value = (np.asarray(part) for part in term)
            weights = np.count_nonzero(weight)
            if weights:
                product = weight * value if weights == weight.size else np.where(weight != 0, weight * value, 0)
                each = product.reshape(len(product) if product.ndim > len(shape) else 1, -1)
                total = total + each.sum(axis=1) * (math.prod(shape) / each.shape[1])
        return total

    def hand_out(self, values: Any, dtype: type) -> Any:
        array = self._kind.of(np.array(np.nan_to_num(values) if dtype is int else values, dtype))
        array.setflags(write=False)
        return array


class Trace(Backend):
    """Every latent is placed, or every one is drawn."""

    size = PARTICLES

    def __init__(self, *, places: bool) -> None:
        self.graph, self.given, self._places = Graph(), {}, places
        self.sources = self.graph.sources

    def _array(self, node: Node, shape: Shape) -> Traced:
        return Traced(self.graph, node, (PARTICLES, *shape))

    def _nodes(self, shape: Shape, *operands: Any) -> list[Node]:
        return aligned([self._array(self.graph.zero, shape), *operands])[1][1:]

    def is_placed(self, name: str) -> bool:
        return self._places

    def coordinates(self, shape: Shape) -> Traced:
        return self._array(self.graph.input(None, math.prod(shape)), shape)

    def pseudo_data(self, shape: Shape) -> tuple[Any, Any]:
        precision, pull = (self._array(self.graph.setting(np.zeros(math.prod(shape))), shape) for _ in range(2))
        return precision, pull

    def random(self, shape: Shape, op: Op, *operands: Any) -> Traced:
        return self._array(self.graph.random(op, math.prod(shape), *self._nodes(shape, *operands)), shape)

    def total(self, terms: Terms, shape: Shape) -> Any:
        graph, total = self.graph, self.graph.zero
        merged: dict[int, tuple[Any, Any]] = {}  # a Beta's density and its Jacobian weigh the same two logs
        for weight, value in terms:
            if isinstance(weight, Traced) or np.count_nonzero(weight):
                merged[id(value)] = weight + merged[id(value)][0] if id(value) in merged else weight, value
        for weight, value in merged.values():
            weights, values = self._nodes(shape, weight, value)
            total = graph.apply(Op.ADD, total, weighted_total(graph, weights, values, math.prod(shape)))
        return 0.0 if total is graph.zero else self._array(total, ())

    def hand_out(self, values: Any, dtype: type) -> Any:
        return values.like(values.node, dtype=np.dtype(dtype))
