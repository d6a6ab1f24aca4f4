"""Regression on values from before the experiment, known as CUPED (Deng, Xu, Kohavi and Walker, 2013)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.distributions import statistics

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.tables.layout import Layout

_UNBALANCED = 0.001  # the p-value under which the treatment is taken to have moved a covariate


class Adjustment(NamedTuple):
    """Of each arm's mean of an outcome."""

    shift: Floats  # to subtract from it
    squares: Floats  # the outcome's squared deviations that are left, or 0 where those are lost in rounding
    unadjusted: Floats  # and those that there were
    slopes: Floats  # how many were fitted
    shared_variance: Floats  # of the error that all arms now have in common
    unused: dict[int, NDArray[np.bool_]]  # where each covariate, by its position, differs between the arms


def adjust(sums: Mapping[str, Floats], n: Floats, outcome: Mapping[str, Any], layout: Layout) -> Adjustment:
    """The outcome is a weighted sum of roles. All arms share the slopes, so that those cannot make a difference."""

    def comoment(a: str, b: str) -> Floats:
        found: Floats = statistics.comoment(n, sums[a], sums[b], sums["*".join(sorted([a, b]))])
        return found

    def pooled(values: Floats) -> Floats:
        return np.apply_along_axis(layout.across_arms, 0, values)

    before: Any = sum(outcome[a] * outcome[b] * comoment(a, b) for a in outcome for b in outcome)
    largest = sum(outcome[a] ** 2 * comoment(a, a) for a in outcome if a != "x")
    roles, none = sorted(term for term in sums if term.startswith("c") and "*" not in term), np.zeros(len(n))
    roles = [role for role in roles if not role.endswith("centre")]
    if not roles:
        squares = np.where(before > 1e-9 * largest, before, 0)
        return Adjustment(none, squares, squares, none, none, {})

    own = np.array([[comoment(a, b) for a in roles] for b in roles]).T  # with axes (arm, role, role)
    cross = np.array([sum(weight * comoment(a, b) for b, weight in outcome.items()) for a in roles]).T
    totals, size = np.array([sums[role] for role in roles]).T, layout.across_arms(n)[:, np.newaxis]
    within, imbalance = pooled(own), totals / n[:, np.newaxis] - pooled(totals) / size
    spread = np.diagonal(within, axis1=1, axis2=2)
    noise = 1e-12 * pooled(totals) ** 2 / size
    variances = np.maximum(np.diagonal(own, axis1=1, axis2=2) / n[:, np.newaxis], np.maximum(spread, noise) / size)
    differs = _differs(pooled(n[:, np.newaxis] * imbalance**2 / np.maximum(variances, 1e-200)), size, layout, n)
    differs = differs[:, ::2] | differs[:, 1::2]  # each is followed by whether it is missing

    scales = np.where((spread > noise) & ~differs.repeat(2, axis=1), spread**-0.5, 0)
    outer = scales[:, :, np.newaxis] * scales[:, np.newaxis]
    inverse = outer * np.linalg.pinv(within * outer, 1e-10, hermitian=True)
    slopes = np.einsum("aij,aj->ai", inverse, pooled(cross))
    explained = np.einsum("ai,aij,aj->a", slopes, own, slopes)
    squares = before - 2 * np.sum(slopes * cross, axis=1) + explained
    return Adjustment(
        np.sum(slopes * imbalance, axis=1),
        np.where(squares > 1e-9 * (explained + largest), squares, 0),
        before,
        np.rint(np.einsum("aij,aji->a", inverse, within)),
        layout.across_arms(explained) / size[:, 0] ** 2,
        {int(role[1:]): column for role, column in zip(roles[::2], differs.T, strict=True)},
    )


def _differs(between: Floats, size: Floats, layout: Layout, n: Floats) -> NDArray[np.bool_]:
    """An analysis of variance."""
    from scipy import special

    arms = layout.across_arms(np.isfinite(n))[:, np.newaxis]
    differs: NDArray[np.bool_] = (
        special.fdtrc(arms - 1, size - arms, between / (arms - 1) * (1 - arms / size)) < _UNBALANCED
    )
    return differs
