import ctypes
import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

MODULE = """
from tossup.capi cimport expected_loss, free_stream, new_stream, prob_best, thompson_choice

def run():
    cdef double[2] a = [198, 94], b = [304, 108], bad = [1, -1], prob, loss
    cdef void* stream
    cdef long second = 0
    cdef int status
    with nogil:
        status = prob_best(a, b, 2, prob) + expected_loss(a, b, 2, loss)
        stream = new_stream(1)
        for _ in range(100000):
            second += thompson_choice(stream, a, b, 2)
    refusals = [prob_best(a, bad, 2, prob), prob_best(a, b, 0, prob), thompson_choice(stream, bad, b, 2)]
    free_stream(stream)
    return status, prob, loss, second / 1e5, refusals
"""


def test_other_cython_code_can_call_the_installed_kernels(tmp_path):
    pytest.importorskip("Cython")
    (tmp_path / "user.pyx").write_text(MODULE)
    subprocess.run([sys.executable, "-m", "Cython.Build.Cythonize", "-i", "-3", "user.pyx"], cwd=tmp_path, check=True)
    output = subprocess.check_output(
        [sys.executable, "-c", "import json, user; print(json.dumps(user.run()))"], cwd=tmp_path
    )
    status, prob, loss, share, refusals = json.loads(output)
    assert (status, refusals) == (0, [-1, -1, -1])
    assert_allclose([prob, loss], ts.prob_best_and_loss(ts.Beta([198, 94], [304, 108])))
    assert share == pytest.approx(prob[1], abs=0.003)


def test_a_linear_choice_follows_the_coefficients():
    address = pytest.importorskip("numba.extending").get_cython_function_address
    pointer, size = ctypes.c_void_p, ctypes.c_ssize_t
    new_stream = ctypes.CFUNCTYPE(pointer, ctypes.c_uint64)(address("tossup.capi", "new_stream"))
    free_stream = ctypes.CFUNCTYPE(None, pointer)(address("tossup.capi", "free_stream"))
    choose = ctypes.CFUNCTYPE(size, *[pointer] * 4, size, size, pointer)(address("tossup.capi", "linear_choice"))
    bandit, rng = ts.LinearBandit(range(3), 2), np.random.default_rng(0)
    for arm in range(3):
        bandit.update_batch(arm, rng.normal(size=(30, 2)), rng.normal(size=30))
    fit, x, shares, stream = bandit.coefficients(), np.array([1, 0.5, -1]), np.empty(3), new_stream(1)
    arguments = stream, fit.mean.ctypes, fit.covariance.ctypes, x.ctypes, 3, 3, shares.ctypes
    choices = [choose(*arguments) for _ in range(20_000)]
    assert_allclose(shares, ts.prob_best(bandit.posterior(x[1:])))
    assert_allclose(np.bincount(choices) / 20_000, shares, rtol=0, atol=0.012)
    x[1] = np.nan
    assert choose(*arguments) == -1
    free_stream(stream)
