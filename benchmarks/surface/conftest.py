"""The whole surface: every public numerical call, small and large, beside the best NumPy or SciPy for the same job.

    pytest benchmarks/surface

prints a table for each file, and then the worst ratio and the geometric mean. A benchmark is one call of `versus`::

    @pytest.mark.parametrize("size", [1, 100_000])
    def test_work(versus, size):
        x = np.linspace(0, 1, size)
        versus(f"The work, {size:,} points", lambda: ours(x), lambda: numpys(x), "one line of NumPy", rtol=1e-9)
"""

import pytest
from numpy.testing import assert_allclose

from contenders import Contender
from ratios import BEST, OURS


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    """As the last parameter, so that the two sides of a row are timed back to back."""
    if "versus" in metafunc.fixturenames:
        brief = pytest.mark.benchmark(max_time=0.15)  # since there are hundreds
        metafunc.parametrize("role", [pytest.param(role, marks=brief) for role in (OURS, BEST)])


@pytest.fixture
def versus(measure_as, role):
    """Time one side of a row, and check that the two sides agree.

    ``versus(work, ours, baseline, label, rtol=0, atol=0, per=1, summary=None)``

    work, label
        The row's name, and a few words for the baseline's method.
    ours, baseline
        Calls without arguments.
    rtol, atol
        How far their answers may differ.
    per
        The units of work in a call.
    summary
        Turns either answer into the numbers to compare, such as the quartiles of random draws. It is not timed.
    """

    def versus(work, ours, baseline, label, *, rtol=0, atol=0, per=1, summary=None):
        if role == OURS:
            contender = Contender(OURS, "", ours)
        else:
            contender = Contender(BEST, label, baseline)
            found, expected = baseline(), ours()
            if summary is not None:
                found, expected = summary(found), summary(expected)
            assert_allclose(found, expected, rtol=rtol, atol=atol)
        measure_as(contender, work, contender.run, per=per)

    return versus
