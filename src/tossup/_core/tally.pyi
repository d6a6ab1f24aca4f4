from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class Kind(IntEnum):
    DIRICHLET = 0
    HURDLE = 1
    HURDLE_STUDENT_T = 2
    HURDLE_LOG_NORMAL = 3

def tally_draws(values: _Floats, weights: _Floats | None, edges: NDArray[np.intp], minimize: bool) -> _Floats: ...
def simulate(
    kind: Kind,
    parameters: _Floats,
    scores: _Floats,
    key: NDArray[np.uint64],
    index: int,
    draws: int,
    minimize: bool,
    kept: _Floats | None,
    tally: _Floats | None,
) -> None: ...
