import json
import subprocess
import sys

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
