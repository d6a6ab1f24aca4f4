"""Immutable, array-valued distributions with SciPy's method names.

One object holds a whole array of distributions, its *batch*. In a comparison, the batch's last axis is the arms.

What they share:

base        `Parametric`, which holds, indexes and pickles parameters; and `Conjugate`, for posteriors
density     `Distribution`, which adds SciPy's methods; `_extremes` answers where the kernels cannot
simulator   `Composite`, for posteriors that can only be drawn from
ranges      the values that a parameter may take
labels      how Series, frames and dicts are aligned, and name the arms
statistics  `Statistics`: data, reduced to four numbers that can be added
prior       `Prior`, whose `update` is the one route from those statistics to a posterior

Posteriors:

rates              Beta and Gamma; `_fitting` learns a Beta prior from past arms
means              Normal and StudentT
skew               InverseGamma, for the mean of skewed values
hurdle, dirichlet  revenue per visitor, and the mean of ratings
lift_prior         `LiftPrior`, which `history` fits to past experiments
pooled             `Pooled`: the joint posterior that a `LiftPrior` gives

For models and predictions:

continuous, discrete, categorical, negative_binomial  single numbers
multivariate                                          vectors and matrices
truncated                                             any distribution of single numbers, between bounds
count_quantiles                                       a count's quantile, from its tails

To add a distribution, subclass `Distribution`, or `Discrete` for counts. `NegativeBinomial` is a short one to copy.

1. Declare ``__slots__ = ()``, the `parameter_names`, a range for each in `_ranges`, and a `Parameter` attribute for
   each. The constructor passes them to `_hold`, which checks, broadcasts and labels them.
2. Define `mean` and `var`, and `bounds` unless it covers the whole line.
3. Define `_log_density`, `_tail`, `_quantile` and `draw`, with NumPy. Every other method follows from those four. For
   a count's `_quantile`, give `search_quantile` a guess. Leave out `family` and `kernel_parameters`, which are for the
   classes that have compiled kernels in place of those four.
4. Export it here and from `tossup`, list it in docs/api.md, and add a line to `EXAMPLES` in
   tests/distributions/test_contract.py.
5. For models to use it, give it a factor in `tossup.inference`, whose table maps each class to its formulas.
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
