from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class Kind(IntEnum):
    BETA = 0
    GAMMA = 1
    NORMAL = 2
    STUDENT_T = 3
    UNIFORM = 4
    LOG_NORMAL = 5
    BINOMIAL = 6
    POISSON = 7
    BETA_BINOMIAL = 8

def add_log_density(kind: Kind, operands: list[_Floats], counts: _Floats, out: _Floats) -> None: ...
