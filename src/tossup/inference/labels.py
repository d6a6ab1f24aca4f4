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
    from tossup.inference.runs import Run
    from tossup.inference.tracing import Graph, Node
    from tossup.particles.values import Labels


def labels_of_data(data: Any) -> Labels | None:
    return (tuple(map(str, data)),) if isinstance(data, Mapping) else labels_of(data)


def check_order(where: str, labels: Labels | None, others: Names | None) -> Labels | None:
    """Arrays in a model meet by position. Gives whichever labels there are."""
    own = labels and labels[-1]
    if own and others and own != others and set(own) == set(others):
        raise ValueError(
            f"in {where}, data labelled {listing(own, 5)} meet data labelled {listing(others, 5)}. A model takes them "
            "by position, so put them in one order, as reindex does"
        )
    return labels or (others and (others,)) or None


def declared_labels(run: Run) -> dict[str, Labels]:
    """Those that `simulate` was given, or that came with its prior."""
    return {
        name: site.labels
        for name, site in run.sites.items()
        if site.labels[0] and len(site.labels[0]) == site.value.shape[1]
    }


def traced_labels(run: Run, graph: Graph) -> dict[str, Labels]:
    found = declared_labels(run)
    labelled = [(run.sites[name].value.node, labels) for name, labels in found.items()] + graph.labelled
    for each in run.observations:
        if each.labels and each.factor is not None:
            for x in each.factor.parameters:
                if isinstance(x, Traced):  # one that all rows of a table share has only the columns' labels
                    labelled.append(
                        (
                            x.node,
                            each.labels[1:]
                            if x.ndim == 3 and x.shape[1] == 1 and len(each.labels) == 2
                            else each.labels,
                        )
                    )
    labelled = [(node, labels) for node, labels in labelled if node.length > 1 and any(labels)]
    if not labelled:
        return found

    values = {name: site.value for name, site in run.sites.items()} | run.derived
    values = {name: array for name, array in values.items() if isinstance(array, Traced)}
    group = _groups([*(array.node for array in values.values()), *(node for node, _ in labelled)])
    by_group: dict[Node, Labels] = {}
    for node, labels in labelled:
        if node.length % math.prod(len(axis) for axis in labels if axis) == 0:
            check_order("the model", by_group.setdefault(group[node], labels), labels[-1])
    for name, array in values.items():
        labels = by_group.get(group[array.node], ())
        lengths = [len(axis) if axis else length for axis, length in zip(labels, array.shape[1:], strict=False)]
        if labels and len(labels) == array.ndim - 1 and tuple(lengths) == array.shape[1:]:
            found.setdefault(name, labels)
    return found


def _groups(roots: list[Node]) -> dict[Node, Node]:
    """For each node, one that stands for all those whose entries match its own."""
    parent = {node: node for node in ancestry(roots)}

    def find(node: Node) -> Node:
        while parent[node] is not node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for node in list(parent):
        for arg in node.args if is_elementwise(node.op) else ():
            if arg.length == node.length and not arg.is_known:
                parent[find(arg)] = find(node)
    return {node: find(node) for node in parent}
