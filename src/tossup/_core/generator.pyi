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

def draw(
    bit_generator: np.random.BitGenerator, kind: int, first: object, second: object, size: object, out: object = None
) -> _Floats | float | None: ...
def dirichlet(bit_generator: np.random.BitGenerator, alpha: object, size: object) -> _Floats | None: ...
