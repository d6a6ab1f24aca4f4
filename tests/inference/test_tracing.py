"""A compiled model's values against NumPy's, and its gradient against finite differences."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import tossup as ts
from tossup._core.models.operations import Op
from tossup._core.models.tape import Tape
from tossup.inference.compiled import bind
from tossup.inference.kernel import BLOCK, Kernel
from tossup.inference.tracing import Traced
from tossup.inference.tracing.ufuncs import evaluate

pytestmark = pytest.mark.kernels

RNG = np.random.default_rng(0)


def prepare(model):
    return bind(model).program(with_coordinates=True)


def check(function, size, low=0.1, high=0.9):
    """`function` takes a vector x of this size, another y, and a scalar s."""

    def model(m):
        x, y, s = (m.simulate(name, ts.Uniform(low, high), n) for name, n in zip("xys", [size, size, 1], strict=True))
        found = function(x, y, s)
        flat = found.reshape(len(x), -1)
        m.factor(flat * np.cos(np.arange(flat.shape[1])))
        m.factor(1e-300 * (x + y + s))  # so that none is a forward latent
        return {"found": found}

    program, rng = prepare(model), np.random.default_rng(1)
    assert program.trace_error is None
    kernel, position = Kernel(program, ts.random.default_rng(0)), rng.normal(size=(2 * size + 1, BLOCK))
    x, y, s = np.split(low + (high - low) * special.expit(position.T), [size, 2 * size], axis=1)
    found, want = program.values(position, kernel.rng, 1)["found"], function(x, y, s)
    assert found.dtype.kind == want.dtype.kind
    assert_allclose(found.reshape(want.shape) * 1.0, want * 1.0, rtol=1e-9, atol=1e-11)

    direction = 1e-7 * rng.normal(size=position.shape)
    rise = kernel.log_density(position + direction) - kernel.log_density(position - direction)
    slope = np.sum(2 * direction * kernel.evaluate(position).gradient, axis=0)
    noise = 1e-13 * (np.abs(kernel.log_density(position)) + np.abs(want * 1.0).max())
    assert np.mean(np.abs(slope - rise) <= 1e-5 * np.abs(rise) + noise) > 0.95  # a step may cross a kink


BITWISE = {"invert", "bitwise_and", "bitwise_or", "bitwise_xor"}
WITHIN_ONE = {"arcsin", "arccos", "arctanh", "logit", "log1p", "xlog1py", "tan", "betainc"}
POSITIVE = {"sqrt", "log", "log2", "log10", "power", "float_power", "xlogy", "beta", "betaln", "gammainc", "gammaincc"}


@pytest.mark.parametrize("size", [1, 70])
@pytest.mark.parametrize("name", sorted(Traced.ufuncs.keys() - {"matmul"}))
def test_every_ufunc(name, size):
    ufunc = getattr(np, name, None) or getattr(special, name)
    bounds = (0.1, 0.9) if name in WITHIN_ONE else (0.05, 14) if name in POSITIVE else (-4, 14)
    for operands in [slice(3), slice(1, 3), slice(2, None, -2)][: 3 if ufunc.nin == 2 else 1]:

        def function(*latents, operands=operands):
            return ufunc(*[x > 3 if name in BITWISE else x for x in latents[operands][: ufunc.nin]])

        check(function, size, *bounds)


def assigned(x, y, s):
    out = np.zeros_like(x)
    out[:, 0] = s[:, 0]
    for day in range(1, 6):
        out[:, day] = out[:, day - 1] * y[:, day] + x[:, day]
    out[:, -2:] += 3
    return out


def through_views(x, y, s):
    out = x + 0
    first, tail = out[:, :1], out[:, 1:][:, 2:]
    tail += s
    first[:] = np.minimum(first, 0.5)
    out[:, 0] *= y[:, 0]
    out[:, 1:3].sort(axis=1)
    out.T[4] = 7
    return out * first


def cube(x):
    return x.reshape(len(x), -1, 3)


def square(x):
    return np.tile(x[:, :6], 2)[:, 2:11].reshape(len(x), 3, 3)


def matrix(rows, columns):
    return np.sin(np.arange(rows * columns)).reshape(rows, columns)


def spread(x, count):
    return x[:, np.arange(count) ** 2 % x.shape[1]]


FUNCTIONS = {
    "reshape": lambda x, y, s: cube(x) * s[:, :, None],
    "transpose": lambda x, y, s: cube(x).transpose(0, 2, 1),
    "swapaxes": lambda x, y, s: np.swapaxes(cube(x), 1, 2),
    "moveaxis": lambda x, y, s: np.moveaxis(cube(x), -1, 1),
    "squeeze expand_dims": lambda x, y, s: np.squeeze(np.expand_dims(x, 1), 1),
    "flip roll": lambda x, y, s: np.flip(x, 1) * np.roll(y, 2, axis=1),
    "repeat tile": lambda x, y, s: np.repeat(x, 2, axis=1) * np.tile(y, 2),
    "ravel copy atleast_2d": lambda x, y, s: np.atleast_2d(x.copy()) * s.ravel()[:, None],
    "delete append": lambda x, y, s: np.append(np.delete(x, 1, axis=1), s, axis=1) * y,
    "concatenate": lambda x, y, s: np.concatenate([x, np.ones((len(x), 2)), s, x], axis=1) ** 2,
    "stack dstack": lambda x, y, s: np.stack([x, y], axis=-1) * np.dstack([y, y]),
    "hstack column_stack": lambda x, y, s: np.hstack([x, s]) * np.column_stack([s[:, 0], y]),
    "vstack": lambda x, y, s: np.vstack([x[:, 0], y[:, 1]]).T,
    "sum reduce": lambda x, y, s: x.sum(axis=1, keepdims=True) * y + np.logaddexp.reduce(x, axis=1)[:, None],
    "sums over one axis of two": lambda x, y, s: cube(x * y).sum(axis=1).sum(axis=1)[:, None] * cube(y).sum(axis=2),
    "prod": lambda x, y, s: np.prod(x + 0.5, axis=1) ** 0.01,
    "any all": lambda x, y, s: np.any(x > 0.8, axis=1) & np.all(y > 0.11, axis=1),
    "max min amax amin": lambda x, y, s: x.max(axis=1) * y.min(axis=1) + np.amax(y, 1) - np.amin(x, 1),
    "mean var std": lambda x, y, s: x.mean(axis=1) * y.var(axis=1) + x.std(axis=1, ddof=1),
    "argmax argmin": lambda x, y, s: cube(x)[:, 0].argmax(axis=1) - cube(y)[:, 1].argmin(axis=1),
    "cumsum accumulate": lambda x, y, s: np.cumsum(x * s, axis=1) * y + np.maximum.accumulate(x, axis=1),
    "cumprod": lambda x, y, s: np.cumprod(cube(x), axis=2) + np.cumsum(cube(y), axis=1),
    "sort": lambda x, y, s: np.sort(x[:, :100], axis=1) * y[:, :100],
    "take": lambda x, y, s: np.take(x, [2, 0, 2], axis=1) * s,
    "take_along_axis astype": lambda x, y, s: np.take_along_axis(x[:, :4], (4 * s).astype(int), axis=1),
    "indexing by a latent": lambda x, y, s: x[:, :4][np.arange(len(x))[:, None], (y > 0.5).astype(int)],
    "diff": lambda x, y, s: np.diff(x * y, 2, prepend=0, append=s),
    "clip round nan_to_num": lambda x, y, s: np.clip(x, 0.3, s + 0.3) + np.round(y, 1) * np.nan_to_num(x),
    "where": lambda x, y, s: np.where(x > s, np.sqrt(np.abs(x - s) + 0.1), y * s),
    "broadcast_to shape ndim size": lambda x, y, s: (
        np.broadcast_to(s, np.shape(x)) * np.ndim(x) * (np.size(x) // len(x))
    ),
    "full_like ones_like empty_like": lambda x, y, s: np.full_like(np.empty_like(x), 2) * x + np.ones_like(s),
    "zeros_like and assignment": assigned,
    "writes through views": through_views,
    "shares": lambda x, y, s: np.log(x / (x + y * s)) + np.log1p(-(y / (x + y))) + np.exp(x) / (1 + np.exp(x)),
    "dot": lambda x, y, s: np.dot(x, matrix(x.shape[1], 4)) * (y @ np.arange(y.shape[1]))[:, None],
    "a wide product": lambda x, y, s: np.exp(x[:, :5] @ matrix(5, 5000) + s),
    "a product from the left": lambda x, y, s: (matrix(9, x.shape[1]) @ (x * y).T).T,
    "a product of latents": lambda x, y, s: cube(x)[:, :4] @ cube(y)[:, :4].transpose(0, 2, 1),
    "rows that share a group": lambda x, y, s: np.log(spread(x, 5000)) * np.log1p(-spread(y, 5000)) / s,
    "a long value that is centred": lambda x, y, s: (v := np.exp(spread(x, 5000) * s)) / v.sum(axis=1, keepdims=True),
    "a long value and its neighbours": lambda x, y, s: np.diff(np.sin(spread(x, 5000) * s)) ** 2,
    "small powers": lambda x, y, s: x**2 + y**3 + x**-2 + s**0.5 + y**-0.5 + x**1 + 2**y,
    "logs of exponentials": lambda x, y, s: np.log(np.exp(x)) + np.log(1 - special.expit(y)) + np.logaddexp(0, s),
    "slices and masks": lambda x, y, s: x[:, ::-2] * y[:, np.arange(x.shape[1]) % 2 == 0] + x[..., -1:],
    "flatten around": lambda x, y, s: s.flatten()[:, None] * np.around(x, 2),
    "interp": lambda x, y, s: np.interp(x, [0.2, 0.3, 0.7], [1, -2, 5]) * np.interp(s, [0.4, 0.6], [1, 2], 0, 9),
    "a table that a latent indexes": lambda x, y, s: np.take_along_axis(matrix(1, 3), (3 * x).astype(int), 1) * y,
    "diagonal tril triu trace": lambda x, y, s: (
        np.diagonal(np.tril(square(x), -1) @ np.triu(square(y)), 0, 1, 2) * np.trace(square(x), 1, 1, 2)[:, None]
    ),
    "einsum": lambda x, y, s: (
        np.einsum("pij,pj,j->pi", square(x), y[:, :3], [1, 2, 3]) + np.einsum("...ii->...", square(y))[:, None]
    ),
    "einsum with data": lambda x, y, s: np.exp(
        np.einsum("tlc,plc->ptc", matrix(40, 6).reshape(40, 2, 3), cube(x)[:, :2])
    ),
    "lags": lambda x, y, s: np.exp(sum(matrix(9, 50)[lag] * x[:, [0]] ** lag for lag in range(6))) * s,
    "linalg.cholesky": lambda x, y, s: np.linalg.cholesky(square(x) @ square(x).mT + np.eye(3) * s[:, :, None]),
    "linalg.solve": lambda x, y, s: np.linalg.solve(square(x) + 3 * np.eye(3)[::-1], square(y)[:, :, :2]),
    "triangular": lambda x, y, s: np.linalg.solve(np.linalg.cholesky(square(x) + 3 * np.eye(3)), [1.0, 2, 3]),
    "linalg.inv": lambda x, y, s: np.linalg.inv(square(x) - 3 * np.eye(3)),
    "linalg.slogdet linalg.det": lambda x, y, s: (
        np.multiply(*np.linalg.slogdet(square(x) - 3 * np.eye(3))) + np.linalg.det(square(y)[:, :2, :2])
    ),
    "linalg.norm": lambda x, y, s: np.linalg.norm(x, axis=1),
    "logsumexp": lambda x, y, s: special.logsumexp(cube(x), axis=2) + special.logsumexp(y, 1, x, keepdims=True),
    "softmax": lambda x, y, s: special.softmax(x, axis=1) * special.log_softmax(y * s, axis=-1),
    "a sum of softpluses": lambda x, y, s: np.logaddexp(0, 90 * (x - s)).sum(axis=1),
    "counts": lambda x, y, s: (x > y).sum(axis=1) // 2,
}


@pytest.mark.parametrize("size", [6, 90, pytest.param(4200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function(name, size):
    check(FUNCTIONS[name], size)


def test_a_value_that_is_too_long_to_store():
    check(FUNCTIONS["a long value and its neighbours"], 4200)


def test_no_function_is_left_out():
    assert Traced.functions.keys() - set(" ".join(FUNCTIONS).split()) == {"index by latent"}


ROWS = 5000
X, GROUPS, Y = RNG.normal(size=(3, ROWS)), RNG.integers(3, size=ROWS), RNG.normal(size=ROWS)


@pytest.mark.parametrize("scale", [lambda s: s, lambda s: 1 + X[0] ** 2], ids=["unknown noise", "known errors"])
@pytest.mark.parametrize(
    "mean",
    [
        lambda b, s: s,
        lambda b, s: b @ X,
        lambda b, s: b @ np.array([X[0], X[0], 0 * X[1]]),
        lambda b, s: s - b[:, [0]] * X[0] + b[:, [1]] * b[:, [2]] * X[1] / 3,
        lambda b, s: s * (b[:, GROUPS] * X[0] + X[1]) + np.exp(b)[:, GROUPS],
    ],
    ids=["a mean", "a matrix", "a singular matrix", "terms", "groups"],
)
def test_a_linear_models_cost_does_not_grow_with_its_rows(mean, scale):
    def model(m):
        b, s = m.simulate("b", ts.Normal(0, 1), 3), m.simulate("s", ts.Normal(9, 1))
        m.observe(Y, ts.Normal(mean(b, s), scale(s)))
        m.factor(1e-300 * (b + s))

    program, position = prepare(model), RNG.uniform(0.5, 2, size=(4, BLOCK))
    found = Kernel(program, ts.random.default_rng(0)).evaluate(position)
    b, s = position[:3].T, position[3:].T
    assert_allclose(found.log_likelihood, ts.Normal(mean(b, s), scale(s)).logpdf(Y).sum(axis=1), rtol=1e-12)
    assert program.trace_error is None
    assert program.density_cost < 300 + 10 * ROWS * (np.ndim(scale(1)) > 0)  # the errors' own logs


SIZES = np.logspace(-300, 300, 601)
ANY = np.r_[0, np.inf, -np.inf, np.nan, SIZES, -SIZES, RNG.normal(size=2000) * 30]
POSITIVES = np.r_[np.logspace(-30, 30, 601), RNG.uniform(0, 30, 2000)]
NOT_POLES = np.r_[POSITIVES, -RNG.integers(30, size=500) - RNG.uniform(0.01, 0.99, 500)]


@pytest.mark.parametrize(
    ("op", "reference", "x", "atol"),
    [
        (Op.EXP, np.exp, ANY, 1e-300),
        (Op.EXPM1, np.expm1, ANY, 0),
        (Op.LOG, np.log, ANY, 0),
        (Op.LOG1P, np.log1p, ANY, 0),
        (Op.EXPIT, special.expit, ANY, 1e-300),
        (Op.SOFTPLUS, lambda x: np.logaddexp(0, x), ANY, 1e-300),
        (Op.LOG_NDTR, special.log_ndtr, ANY, 1e-300),
        (Op.GAMMALN, special.gammaln, NOT_POLES, 1e-13),
        (Op.DIGAMMA, special.digamma, NOT_POLES, 1e-12),
        (Op.TRIGAMMA, lambda x: special.zeta(2, x), POSITIVES, 0),
    ],
)
def test_special_functions_over_all_floats(op, reference, x, atol):
    with np.errstate(all="ignore"):
        assert_allclose(evaluate(op, [x]), reference(x), rtol=1e-12, atol=atol)


def test_a_rising_factorial_keeps_its_digits():
    want = np.log(POSITIVES[:, None] + np.arange(7)).sum(axis=1)
    assert_allclose(evaluate(Op.LOG_RISING, [POSITIVES, 7]), want, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    ("instruction", "table"),
    [
        ([Op.ADD, 2, 7, 0, 0, 0, 0, -1, 1], None),
        ([Op.ADD, 2, 0, 0, -1, 0, 0, -1, 1], None),
        ([Op.EXP, 6, 0, 4, 0, 0, 2, -1, 1], None),
        ([Op.GATHER, 2, 0, 2, 0, 0, 0, 0, 3], np.array([0, 3], np.intp)),
        ([Op.SCATTER, 2, 6, 2, 0, 0, 0, 0, 3], np.array([0, 2], np.intp)),
        ([Op.MATVEC, 2, 0, 2, 0, 0, 0, 0, 3], np.ones(5)),
        ([Op.LOAD, 2, 0, 0, 0, 0, 0, 1, 1], np.ones(2)),
        ([Op.LOOP, 2, 0, 0, 0, 0, 0, -1, 1], None),
        ([99, 2, 0, 0, 0, 0, 0, -1, 1], None),
    ],
)
def test_a_tape_that_would_reach_outside_its_memory_is_refused(instruction, table):
    with pytest.raises(ValueError, match="instruction 0"):
        Tape([instruction], [] if table is None else [table], 0, 8, 16, 4)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.median(x, axis=1, keepdims=True), r"numpy.median cannot be traced \(line \d+ of <lambda>"),
        (lambda x: special.i0(x)[:, [0]], "i0 cannot be traced"),
        (lambda x: np.asarray(x)[:, [0]], "made into a plain array"),
        (lambda x: x.sum(axis=1, where=[True, False]), "cannot be traced with those arguments"),
        (lambda x: (x > 0) * np.array([100, 100], np.int8) * np.int8(2) * 1.0, "int8"),
    ],
)
def test_a_model_that_cannot_be_traced_says_why(function, cause):
    with pytest.warns(ts.UncompiledModelWarning, match=cause):
        particles = ts.infer(
            lambda m: m.factor(-function(m.simulate("x", ts.Normal(0, 1), 2))), 1000, "importance", rng=1
        )
    assert not particles.compiled
    assert particles.trace_error in str(particles)
    assert re.search(cause, particles.trace_error)
