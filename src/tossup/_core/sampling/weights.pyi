from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def weight_sums(log_weights: _Floats, edges: NDArray[np.intp], top: float, power: float = 1) -> _Floats: ...

class Weighting:
    size: int
    heaviest: int
    top: float
    sums: _Floats
    total: float
    kish: float
    def __init__(self, log_weights: _Floats | None, edges: NDArray[np.intp]) -> None: ...
    def moments(self, values: NDArray[Any]) -> tuple[float, float, float] | None: ...
