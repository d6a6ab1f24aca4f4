from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def sum_draws(values: _Floats, weights: _Floats | None, edges: NDArray[np.intp], minimize: bool) -> _Floats: ...
