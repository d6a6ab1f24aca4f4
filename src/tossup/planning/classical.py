"""The sample size of the classical test, for comparison."""

from __future__ import annotations

import math
from statistics import NormalDist

from tossup._checks import fraction


def classical_sample_size(control: float, treatment: float, *, significance: float = 0.05, power: float = 0.8) -> int:
    """The visitors in each arm that a two-sided, fixed-horizon test of two proportions needs.

    It is the usual normal approximation, without a continuity correction.

    Parameters
    ----------
    control, treatment : float
        The two true conversion rates, which must differ.
    significance : float
        The chance of naming a winner between equal arms.
    power : float
        The chance of finding this difference.

    Returns
    -------
    int
        Visitors in each arm, rounded up.

    Examples
    --------
    >>> from tossup.planning import classical_sample_size
    >>> classical_sample_size(0.04, 0.05, power=0.95)
    11166
    """
    rates = fraction(control, "the control's rate"), fraction(treatment, "the treatment's rate")
    if abs(rates[0] - rates[1]) < 1e-100:
        raise ValueError(f"both rates are {control:g}, so there is no lift to find")
    quantile, pooled = NormalDist().inv_cdf, sum(rates) / 2
    under_null = quantile(1 - fraction(significance, "significance") / 2) * math.sqrt(2 * pooled * (1 - pooled))
    under_lift = quantile(fraction(power, "power")) * math.sqrt(sum(rate * (1 - rate) for rate in rates))
    return max(math.ceil((max(under_null + under_lift, 0) / (rates[1] - rates[0])) ** 2), 1)
