from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

GRID_POINTS: int

class Form(IntEnum):
    FEWEST = 0
    EVERY = 1
    MARGINS = 2

def mix(
    family: Family,
    parameters: _Floats,
    shared: _Floats,
    weights: _Floats,
    variances: _Floats,
    offsets: _Floats,
    of_lifts: bool,
    forms: tuple[Form, ...],
    levels: int,
) -> list[tuple[_Floats, _Floats, NDArray[np.intp], _Floats]]: ...
def condense(values: _Floats, weights: _Floats, order: int) -> _Floats: ...
