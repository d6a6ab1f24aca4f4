"""The sample size of the classical test, for comparison."""

from __future__ import annotations

import math
from statistics import NormalDist

from tossup._checks import fraction, real_number


def classical_sample_size(
    control: float, treatment: float, *, sd: float | None = None, significance: float = 0.05, power: float = 0.8
) -> int:
    """The visitors in each arm that a two-sided, fixed-horizon test of two proportions, or two means, needs.

    It is the usual normal approximation, without a continuity correction.

    Parameters
    ----------
    control, treatment : float
        The two true conversion rates, or with `sd` the two means, which must differ.
    sd : float, optional
        The standard deviation of one visitor's value.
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
    read = fraction if sd is None else real_number
    means = read(control, "the control's rate"), read(treatment, "the treatment's rate")
    if abs(means[0] - means[1]) < 1e-100:
        raise ValueError(f"both rates are {control:g}, so there is no lift to find")
    if sd is None:
        pooled = sum(means) / 2
        null, lifted = 2 * pooled * (1 - pooled), sum(rate * (1 - rate) for rate in means)
    elif real_number(sd, "sd") > 0:
        null = lifted = 2 * sd**2
    else:
        raise ValueError(f"sd must be positive, not {sd!r}")
    quantile = NormalDist().inv_cdf
    under_null = quantile(1 - fraction(significance, "significance") / 2) * math.sqrt(null)
    under_lift = quantile(fraction(power, "power")) * math.sqrt(lifted)
    return max(math.ceil((max(under_null + under_lift, 0) / (means[1] - means[0])) ** 2), 1)
