"""Carry the labels of pandas data to the latents and derived quantities whose entries stand for the same things.

Two arrays stand for the same things if one was made from the other entry by entry, which a trace shows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tossup._checks import listing
from tossup.distributions.labels import Names
from tossup.inference.tracing import Traced
from tossup.inference.tracing.graph import ancestry, is_elementwise
from tossup.inference.tracing.symbolic import labels_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tossup.inference.runs import Run
    from tossup.inference.tracing import Graph, Node
    from tossup.particles.values import AxisLabels


def labels_of_data(data: Any) -> AxisLabels | None:
    return (tuple(map(str, data)),) if isinstance(data, Mapping) else labels_of(data)


def check_order(where: str, labels: AxisLabels | None, others: Names | None) -> AxisLabels | None:
    """Raise an error if the last axis has the other names in another order. Return whichever labels there are."""
    own = labels[-1] if labels else None
    if own and others and own != others and set(own) == set(others):
        raise ValueError(
            f"in {where}, data labelled {listing(own, 5)} meet data labelled {listing(others, 5)}. A model takes them "
            "by position, so put them in one order, as reindex does"
        )
    if labels:
        return labels
    return (others,) if others else None


def declared_labels(run: Run) -> dict[str, AxisLabels]:
    """Those that `simulate` was given, or that came with its prior."""
    return {
        name: site.labels
        for name, site in run.sites.items()
        if site.labels[0] and len(site.labels[0]) == site.value.shape[1]
    }


def traced_labels(run: Run, graph: Graph) -> dict[str, AxisLabels]:
    """The declared labels, and those that other values take from the labelled data that they meet."""
    result = declared_labels(run)
    labelled = [(run.sites[name].value.node, labels) for name, labels in result.items()]
    labelled += [*graph.labelled, *_parameter_labels(run)]
    labelled = [(node, labels) for node, labels in labelled if node.length > 1 and any(labels)]
    if not labelled:
        return result

    values = {name: site.value for name, site in run.sites.items()} | run.derived
    arrays = {name: array for name, array in values.items() if isinstance(array, Traced)}
    group = _groups([*(array.node for array in arrays.values()), *(node for node, _ in labelled)])
    labels_by_group: dict[Node, AxisLabels] = {}
    for node, labels in labelled:
        labelled_entries = math.prod(len(names) for names in labels if names)
        if node.length % labelled_entries == 0:
            first_labels = labels_by_group.setdefault(group[node], labels)
            check_order("the model", first_labels, labels[-1])
    for name, array in arrays.items():
        labels = labels_by_group.get(group[array.node], ())
        if labels and _fits(labels, array.shape[1:]):
            result.setdefault(name, labels)
    return result


def _parameter_labels(run: Run) -> Iterator[tuple[Node, AxisLabels]]:
    """The parameters of labelled data's distributions, each with those labels."""
    for observation in run.observations:
        labels = observation.labels
        if not labels or observation.factor is None:
            continue
        for parameter in observation.factor.parameters:
            if isinstance(parameter, Traced):
                # One that all rows of a table share has only the columns' labels.
                is_shared_by_rows = len(labels) == 2 and parameter.ndim == 3 and parameter.shape[1] == 1
                yield parameter.node, labels[1:] if is_shared_by_rows else labels


def _fits(labels: AxisLabels, shape: tuple[int, ...]) -> bool:
    if len(labels) != len(shape):
        return False
    return all(not names or len(names) == length for names, length in zip(labels, shape, strict=True))


def _groups(roots: list[Node]) -> dict[Node, Node]:
    """For each node, the one that represents all those whose entries match its own. This is a union-find."""
    parent = {node: node for node in ancestry(roots)}

    def find(node: Node) -> Node:
        while parent[node] is not node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for node in list(parent):
        if not is_elementwise(node.op):
            continue
        for arg in node.args:
            if arg.length == node.length and not arg.is_known:
                parent[find(arg)] = find(node)
    return {node: find(node) for node in parent}
