"""A count's quantile, found from its own tails.

The CDF of a count is a staircase. At the height of a step, a formula for the quantile lands on one side or the other by
rounding alone. Searching the tails themselves makes ``ppf(cdf(k))`` and ``isf(sf(k))`` exactly k.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions.density import Distribution

_LARGEST = np.finfo(float).max


def search_quantile(distribution: Distribution, q: Floats, guess: Floats, *, upper: bool) -> Floats:
    """The least count at which the tail reaches `q`. A `guess` that is off by d costs about 2 log2(d) more tails."""

    def has_reached(counts: Floats) -> NDArray[np.bool_]:
        return distribution.sf(counts) <= q if upper else distribution.cdf(counts) >= q

    least, most = distribution.support()
    is_most = q == (0 if upper else 1)  # A tail rounds to this too soon, so these are not searched for.
    highest = np.minimum(most, _LARGEST)

    # Move a bracket away from the guess, doubling its width, until the quantile is over `below` and at most `above`.
    above = np.clip(np.nan_to_num(guess).round(), least, highest)
    gap_between_floats = above - np.nextafter(above, 0)  # It is over 1 past 2**53.
    width = np.maximum(gap_between_floats, 1)
    below = above - width
    while True:
        at_below, at_above = has_reached(np.array([below, above]))
        moves_down = at_below & (below >= least) & ~is_most
        moves_up = ~at_above & (above < highest) & ~moves_down & ~is_most
        if not (moves_down | moves_up).any():
            break
        with np.errstate(over="ignore"):
            width = 2 * width
            lower, higher = np.maximum(below - width, least - 1), np.minimum(above + width, highest)
        below, above = np.where(moves_down, [lower, below], [below, above])
        below, above = np.where(moves_up, [above, higher], [below, above])

    # Halve it until no whole number lies inside.
    while True:
        middle = np.floor(below / 2 + above / 2)
        is_inside = (below < middle) & (middle < above) & ~is_most
        if not is_inside.any():
            return np.where(is_most, most, above)[()]
        at_middle = has_reached(middle)
        below = np.where(is_inside & ~at_middle, middle, below)
        above = np.where(is_inside & at_middle, middle, above)
