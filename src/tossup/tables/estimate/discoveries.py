"""Which of an experiment's many comparisons stand out from chance, with the false discovery rate controlled."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.moments import Indices, Mask

FINDINGS = (None, "unclear", "better", "worse")  # by their codes. The control has none, nor has a row with no estimate


def finding_codes(chance: Floats, own_chance: Floats, family: Indices, is_overall: Mask, rate: float) -> Indices:
    """From each row's chance to beat the control, with any lift prior and without. A finding needs both.

    A `family` is one look at one experiment. Its overall rows are judged among themselves, so that adding segments
    does not change them, and its segments' rows among all of its rows.
    """
    own_chance = np.where(np.isnan(own_chance), chance, own_chance)
    p_values = 2 * np.minimum(np.maximum(chance, own_chance), 1 - np.minimum(chance, own_chance))
    is_found = _discoveries(np.where(is_overall, p_values, np.nan), family, rate)
    if not is_overall.all():
        is_found |= ~is_overall & _discoveries(p_values, family, rate)
    better, worse = FINDINGS.index("better"), FINDINGS.index("worse")
    return np.where(is_found, np.where(chance > 0.5, better, worse), ~np.isnan(chance))


def _discoveries(p_values: Floats, family: Indices, rate: float) -> Mask:
    """Benjamini and Hochberg's (1995) procedure, in each family. A p-value of NaN is no test."""
    is_found, candidates = np.zeros(len(p_values), bool), np.flatnonzero(p_values <= rate)
    if len(candidates):
        tests = np.bincount(family, ~np.isnan(p_values))
        candidates = candidates[np.lexsort((p_values[candidates], family[candidates]))]
        own = family[candidates]
        rank = np.arange(len(own)) - np.searchsorted(own, own) + 1
        last_rank = np.zeros(len(tests), np.intp)
        np.maximum.at(last_rank, own, np.where(p_values[candidates] <= rate * rank / tests[own], rank, 0))
        is_found[candidates] = rank <= last_rank[own]
    return is_found
