"""Immutable, array-valued distributions with SciPy's method names.

statistics            `Statistics`: data, reduced to four numbers that merge
prior                 `Prior`, whose `update` is the one route from those to a posterior
labels                how Series, frames and dicts are aligned, and name the arms
base, ranges          what all distributions share, and the values that parameters may take
density, simulator    what is added by those with a known density, and by those that are only drawn from
rates, means          the conjugate families that are integrated: Beta and Gamma; Normal and StudentT
skew                  the variance of a small arm of skewed values, and the InverseGamma posterior of their mean
hurdle, dirichlet     those that are sampled
lift_prior, pooled    `LiftPrior`, which `history` fits, and the joint posterior that it gives
continuous, discrete  the rest, for models and predictions, with `categorical` and `negative_binomial`
multivariate          vectors and matrices
truncated             any of the others, between bounds
"""

from tossup.distributions.base import Conjugate, Parametric
from tossup.distributions.categorical import Categorical
from tossup.distributions.continuous import Exponential, HalfCauchy, HalfNormal, LogNormal, Uniform
from tossup.distributions.density import Distribution, Integrable
from tossup.distributions.dirichlet import Dirichlet
from tossup.distributions.discrete import Bernoulli, BetaBinomial, Binomial, Discrete, Poisson
from tossup.distributions.hurdle import Hurdle
from tossup.distributions.lift_prior import LiftPrior
from tossup.distributions.means import Normal, StudentT
from tossup.distributions.multivariate import LKJCholesky, Multinomial, Multivariate, MultivariateNormal
from tossup.distributions.negative_binomial import NegativeBinomial
from tossup.distributions.pooled import Pooled
from tossup.distributions.prior import Prior
from tossup.distributions.rates import Beta, Gamma
from tossup.distributions.simulator import Composite
from tossup.distributions.skew import InverseGamma
from tossup.distributions.statistics import Statistics
from tossup.distributions.truncated import Truncated

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Composite",
    "Conjugate",
    "Dirichlet",
    "Discrete",
    "Distribution",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Hurdle",
    "Integrable",
    "InverseGamma",
    "LKJCholesky",
    "LiftPrior",
    "LogNormal",
    "Multinomial",
    "Multivariate",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Parametric",
    "Poisson",
    "Pooled",
    "Prior",
    "Statistics",
    "StudentT",
    "Truncated",
    "Uniform",
]
