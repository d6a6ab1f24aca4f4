"""Immutable, array-valued distributions with SciPy's method names."""

from tossup.distributions.base import Distribution, Integrable
from tossup.distributions.means import Normal, StudentT
from tossup.distributions.rates import Beta, Gamma

__all__ = ["Beta", "Distribution", "Gamma", "Integrable", "Normal", "StudentT"]
