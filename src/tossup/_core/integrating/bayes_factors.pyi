from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

def bayes_factors(
    family: Family,
    parameters: _Floats,
    lifts: _Floats,
    are_lifts: bool,
    null_lift: float,
    minimize: bool,
    pivots: NDArray[np.intp],
    out: _Floats,
    weakest: _Floats,
) -> None: ...
