"""This runs only on free-threaded Python."""

import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

import tossup as ts

from contenders import contenders, yardstick

VISITORS = 200_000


def serve(_):
    bandit = ts.Bandit(range(5))
    for visitor in range(VISITORS):
        bandit.update(bandit.choose(), visitor % 25 == 0)
    return sum(arm["trials"] for arm in bandit.evidence().values())


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
@pytest.mark.any_build
@contenders(2, yardstick("one thread", 1))
def test_separate_bandits(measure, contender):
    with ThreadPoolExecutor(contender.run) as pool:
        work = "`choose()` and `update`, two threads on separate bandits"
        assert measure(work, lambda: list(pool.map(serve, range(2))), per=2 * VISITORS) == [VISITORS] * 2
