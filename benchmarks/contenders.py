"""Who is timed. A benchmark runs once for tossup and once for each baseline, which it is given as `contender`."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from ratios import BEST, OURS, PEER, TODAY, YARDSTICK


@dataclass(frozen=True)
class Contender:
    """One way to do a benchmark's work. `atol` is how far its answer may lie from ours, if that differs by baseline."""

    role: str
    label: str
    run: Callable
    atol: float = 0


def best(label, run, atol=0):
    """What an expert would write in NumPy."""
    return Contender(BEST, label, run, atol)


def today(label, run, atol=0):
    """What people run today."""
    return Contender(TODAY, label, run, atol)


def peer(label, run, atol=0):
    """A library from the `peers` extra. Its function imports it by `pytest.importorskip`."""
    return Contender(PEER, label, run, atol)


def yardstick(label, run, atol=0):
    """Lesser work that ours should stay close to, so our time is shown as a multiple of its time."""
    return Contender(YARDSTICK, label, run, atol)


def contenders(ours, *baselines):
    """Run a benchmark for each contender. Put it above any `parametrize`, so that rivals are timed back to back."""
    everyone = [Contender(OURS, "", ours), *baselines]
    return pytest.mark.parametrize("contender", everyone, ids=lambda contender: contender.role)


def fresh(function, *columns):
    """A call of `function` that takes the next row of `columns` as its arguments each time."""
    return map(function, *map(itertools.cycle, columns)).__next__
