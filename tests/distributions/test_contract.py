"""What every distribution promises: shapes, indexing, labels, pickling, and errors for huge numbers.

The classes are discovered, so a new one fails here until it has a line in `EXAMPLES`.
"""

import copy
import importlib
import pickle
import pkgutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts
from tossup import distributions
from tossup.distributions import Distribution, InverseGamma, Multivariate, Parametric
from tossup.distributions.base import Parameter
from tossup.distributions.ranges import POSITIVE, REAL


def pairs(x):
    """Adds a last axis that holds x and 1 - x."""
    return np.stack([x, np.subtract(1, np.asarray(x))], axis=-1)


# Each makes a distribution for every entry of x, whose entries lie between 0 and 1.
EXAMPLES = {
    "Bernoulli": lambda x: ts.Bernoulli(x),
    "Bernoulli from logits": lambda x: ts.Bernoulli(logits=x),
    "Beta": lambda x: ts.Beta(x, 3),
    "Beta from counts": lambda x: ts.Beta.from_counts(x, 3, prior=(2, 2)),
    "BetaBinomial": lambda x: ts.BetaBinomial(9, x, 3),
    "Binomial": lambda x: ts.Binomial(9, x),
    "Binomial from logits": lambda x: ts.Binomial(9, logits=x),
    "Categorical": lambda x: ts.Categorical(pairs(x), categories=["no", "yes"]),
    "Categorical from logits": lambda x: ts.Categorical(logits=pairs(x)),
    "Dirichlet": lambda x: ts.Dirichlet(pairs(x), scores=[1, 5]),
    "Exponential": lambda x: ts.Exponential(x),
    "Gamma": lambda x: ts.Gamma(4, x),
    "HalfCauchy": lambda x: ts.HalfCauchy(x),
    "HalfNormal": lambda x: ts.HalfNormal(x),
    "Hurdle": lambda x: ts.Hurdle(30, 900, 40, x),
    "InverseGamma": lambda x: InverseGamma(9, x),
    "LKJCholesky": lambda x: ts.LKJCholesky(3, x),
    "LogNormal": lambda x: ts.LogNormal(x, 0.3),
    "Multinomial": lambda x: ts.Multinomial(9, pairs(x)),
    "MultivariateNormal": lambda x: ts.MultivariateNormal(pairs(x), [[2, 1], [1, 2]]),
    "NegativeBinomial": lambda x: ts.NegativeBinomial(x, 3),
    "Normal": lambda x: ts.Normal(x, 2),
    "Poisson": lambda x: ts.Poisson(x),
    "StudentT": lambda x: ts.StudentT(9, x, 2),
    "Truncated": lambda x: ts.Truncated(ts.Normal(x, 2), low=0),
    "Truncated counts": lambda x: ts.Truncated(ts.Poisson(x), low=1),
    "Truncated at many bounds": lambda x: ts.Truncated(ts.Normal(0, 2), low=x),
    "Uniform": lambda x: ts.Uniform(x, 2),
}

# These have axes besides the batch's, so only `with_names` names their arms.
NAMED_ONLY_BY_HAND = (ts.Categorical, ts.Dirichlet, Multivariate)

GRID = np.array([[0.1, 0.2, 0.3], [0.4, 0.6, 0.7]])  # two experiments of three arms
NAMES = ("a", "b", "c")
KEYS = {
    "a row": 0,
    "the last row": -1,
    "one entry": (1, 2),
    "a column": (slice(None), 1),
    "reversed arms": (..., slice(None, None, -1)),
    "a list of arms": (..., [2, 0]),
    "a repeated row": [1, 1],
    "a mask": GRID > 0.25,
    "a new axis": None,
    "everything": ...,
    "nothing": slice(0),
}


@pytest.fixture(params=EXAMPLES)
def make(request):
    return EXAMPLES[request.param]


def copies(original):
    return pickle.loads(pickle.dumps(original)), copy.deepcopy(original), copy.copy(original)


def assert_same(found, expected):
    """They are equal, and also alike in what equality does not look at."""
    assert found == expected
    assert hash(found) == hash(expected)
    assert found.batch_shape == expected.batch_shape
    assert found.describe_prior() == expected.describe_prior()
    assert_array_equal(found.sample(3, rng=1), expected.sample(3, rng=1))
    for name in ("logits", "categories", "scores"):
        assert_array_equal(getattr(found, name, None), getattr(expected, name, None))


def test_every_distribution_has_an_example_and_is_exported():
    for module in pkgutil.walk_packages(distributions.__path__, "tossup.distributions."):
        importlib.import_module(module.name)
    classes = [Parametric]
    for parent in classes:
        classes.extend(child for child in parent.__subclasses__() if child.__module__.startswith("tossup."))
    # The shared bases have no constructor, or else a private name.
    concrete = {cls.__name__ for cls in classes if cls.__init__ is not object.__init__ and cls.__name__[0] != "_"}
    assert concrete == {type(make(0.5)).__name__ for make in EXAMPLES.values()}
    assert concrete <= set(distributions.__all__)


@pytest.mark.parametrize("x", [0.4, GRID[0], GRID, GRID[:0]], ids=["one", "arms", "experiments", "none"])
def test_results_have_the_batchs_shape(make, x):
    batch = make(x)
    event_shape = batch.event_shape if isinstance(batch, Multivariate) else ()
    shape = np.shape(x) + event_shape
    assert batch.batch_shape == np.shape(x)
    assert batch.mean().shape == batch.var().shape == batch.std().shape == batch.sample(rng=1).shape == shape
    assert batch.sample(0, rng=1).shape == (0, *shape)
    draws = batch.sample((4, 5), rng=1)
    assert draws.shape == (4, 5, *shape)
    assert repr(batch).startswith(type(batch).__name__)
    if isinstance(batch, Distribution | Multivariate):
        assert batch.logpdf(draws).shape == batch.pdf(draws).shape == (4, 5, *np.shape(x))
    if isinstance(batch, Distribution):
        for method in (batch.cdf, batch.sf, batch.logcdf, batch.logsf, batch.ppf, batch.isf):
            assert method(0.3).shape == shape
            assert method(np.full((4, 1, 1), 0.3)).shape == np.broadcast_shapes((4, 1, 1), shape)
        assert [end.shape for end in (*batch.interval(), *batch.support(), batch.median())] == [shape] * 5


def test_quantiles_invert_the_tails(make):
    batch = make(GRID)
    if not isinstance(batch, Distribution):
        return
    draws = batch.sample(50, rng=1)
    assert_allclose(batch.ppf(batch.cdf(draws)), draws, rtol=1e-6)
    assert_allclose(batch.isf(batch.sf(draws)), draws, rtol=1e-6, atol=1e-6)  # An upper tail near 1 has few digits.


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_indexing_picks_as_it_does_from_an_array(make, key):
    assert_same(make(GRID)[key], make(GRID[key]))


def test_a_batch_is_a_sequence_of_distributions(make):
    batch = make(GRID[0])
    assert len(batch) == 3
    assert list(batch) == [make(x) for x in GRID[0]]
    assert batch != batch[::-1]
    assert_allclose([arm.mean() for arm in batch], batch.mean())
    if isinstance(batch, Distribution | Multivariate):
        draws = batch.sample(5, rng=1)
        assert_allclose(batch[1].logpdf(draws[:, 1]), batch.logpdf(draws)[:, 1])
    with pytest.raises(IndexError):
        batch[3]
    with pytest.raises(TypeError, match="has no length"):
        len(batch[0])


@pytest.mark.parametrize("x", [0.4, GRID], ids=["one", "experiments"])
def test_pickles_and_copies_are_the_same_and_as_immutable(make, x):
    original = make(x)
    for twin in (original, *copies(original)):
        assert_same(twin, original)
        assert not any(isinstance(values, np.ndarray) and values.flags.writeable for values in twin.parameters)
        with pytest.raises(AttributeError):
            setattr(twin, twin.parameter_names[0], 1)


def test_the_input_is_copied(make):
    x = GRID.copy()
    batch = make(x)
    x[...] = 0.5
    assert_same(batch, make(GRID))


def test_names_follow_the_arms(make):
    unnamed = make(GRID)
    named = unnamed.with_names(NAMES)
    assert_same(named, unnamed)
    assert (unnamed.names, named.names, named[0].names) == (None, NAMES, NAMES)
    assert [twin.names for twin in copies(named)] == [NAMES] * 3
    assert_same(named["b"], unnamed[:, 1])
    assert_same(named[["c", "a"]], unnamed[:, [2, 0]])
    assert named[["c", "a"]].names == ("c", "a")
    assert named["b"].names is named[0, 0].names is named[:, [0, 0]].names is None
    with pytest.raises(KeyError, match="no arm named 'd'"):
        named["d"]
    with pytest.raises(ValueError, match="a distinct name for each arm"):
        unnamed.with_names(["a", "b"])


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_labelled_parameters_name_the_arms(make, kind):
    if isinstance(make(0.5), NAMED_ONLY_BY_HAND):
        return
    named = make(kind(dict(zip(NAMES, GRID[0], strict=True))))
    assert named.names == NAMES
    assert_same(named, make(GRID[0]))


@pytest.mark.parametrize("huge", [10**400, -(10**400), [0.5, 10**5000]], ids=["positive", "negative", "in a list"])
def test_a_huge_integer_is_a_value_error(make, huge):
    with pytest.raises(ValueError, match="too large for a float"):
        make(np.array(huge, dtype=object))
    one = make(0.5)
    for name in ("pdf", "logpdf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf", "interval"):
        if hasattr(one, name):
            with pytest.raises(ValueError, match="too large for a float"):
                getattr(one, name)(huge)
    with pytest.raises(ValueError, match=r"size must be at .* too large for a float"):
        one.sample(huge if isinstance(huge, int) else huge[1:])


def test_picking_and_pickling_keep_the_digits_of_logits():
    sure = ts.Bernoulli(logits=[50, 0])  # The first chance rounds to 1.
    for twin in (sure[0], *copies(sure[0]), sure.with_names(["a", "b"])["a"]):
        assert twin.logpmf(0) == pytest.approx(-50)


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_pooled_posterior_is_indexed_named_and_pickled_alike(key):
    """Its arms are dependent, so it is not a `Parametric`. It stands in for one all the same."""
    apart = ts.Beta.from_counts(100 * GRID, 100).with_names(NAMES)
    pooled = ts.LiftPrior(sd=0.1).pool(apart)
    for picked in (pooled[key], *copies(pooled[key])):
        assert (picked.batch_shape, picked.names) == (apart[key].batch_shape, apart[key].names)
        assert_array_equal(picked.mean(), pooled.mean()[key])
        assert picked.sample(4, rng=1).shape == (4, *picked.batch_shape)
    assert_array_equal(pooled[["c", "a"]].mean(), pooled.mean()[:, [2, 0]])


class Logistic(Distribution):
    """A distribution with no kernels, written by the steps in the docstring of `tossup.distributions`."""

    __slots__ = ()
    parameter_names = ("loc", "scale")
    _ranges = (REAL, POSITIVE)

    loc, scale = Parameter(0), Parameter(1)

    def __init__(self, loc, scale):
        self._hold((loc, scale))

    def mean(self):
        return self.loc

    def var(self):
        return (np.pi * self.scale) ** 2 / 3

    def draw(self, rng, shape):
        return np.asarray(rng.logistic(self.loc, self.scale, shape))

    def _log_density(self, x):
        z = (x - self.loc) / self.scale
        return -z - 2 * np.logaddexp(0, -z) - np.log(self.scale)

    def _tail(self, x, *, upper):
        z = (x - self.loc) / self.scale
        return 1 / (1 + np.exp(z if upper else -z))

    def _quantile(self, q, *, upper):
        distance = self.scale * np.log(q / (1 - q))
        return self.loc - distance if upper else self.loc + distance


def test_the_documented_steps_make_a_whole_distribution():
    ours, scipys = Logistic({"a": 0, "b": 1}, 2), stats.logistic([0, 1], 2)
    for method in ("pdf", "logpdf", "cdf", "logsf", "ppf", "isf", "interval"):
        assert_allclose(getattr(ours, method)(0.3), getattr(scipys, method)(0.3))
    assert_allclose([ours.median(), ours.std()], [scipys.median(), scipys.std()])
    assert_same(pickle.loads(pickle.dumps(ours))["b"], Logistic(1, 2))
    with pytest.raises(TypeError, match="Logistic, which has no factor"):
        ts.infer(lambda m: m.simulate("x", Logistic(0, 1)), 100)
