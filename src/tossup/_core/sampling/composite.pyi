from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

def simulate(
    family: Family,
    parameters: _Floats,
    scores: _Floats,
    key: NDArray[np.uint64],
    index: int,
    draws: int,
    minimize: bool,
    kept: _Floats | None,
    sums: _Floats | None,
) -> None: ...
