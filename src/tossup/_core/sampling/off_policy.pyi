from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.sampling.pareto import Largest

_Floats: TypeAlias = NDArray[np.float64]
_Sums: TypeAlias = tuple[float, float, float, float, float, float, float, float]

MIN_PROBABILITY: float
MAX_PROBABILITY: float

def describe(values: _Floats, origin: float) -> tuple[float, float, float, float, float, bool]: ...

class Policy:
    scale: float
    centre: float
    offset: float
    def __init__(self, probabilities: _Floats, logged: _Floats, expected: _Floats | None) -> None: ...

def add_up(
    first: Policy,
    second: Policy | None,
    residuals: _Floats,
    origin: float,
    rewards: _Floats,
    typical: float,
    largest: Largest | None = None,
) -> tuple[_Sums, _Sums] | None: ...
def add_up_units(
    policy: Policy,
    codes: NDArray[np.intp],
    units: int,
    residuals: _Floats,
    mean: float,
    rewards: _Floats,
    typical: float,
) -> _Floats: ...
def number_integers(ids: NDArray[np.int64]) -> tuple[NDArray[np.intp], int]: ...
