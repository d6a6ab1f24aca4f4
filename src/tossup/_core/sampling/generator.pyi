from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

def draw(
    bit_generator: np.random.BitGenerator,
    family: Family,
    first: object,
    second: object,
    size: object,
    out: object = None,
) -> _Floats | float | None: ...
def dirichlet(bit_generator: np.random.BitGenerator, alpha: object, size: object) -> _Floats | None: ...
