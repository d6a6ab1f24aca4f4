from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class StudentMixture:
    rank: int
    def __init__(
        self, shares: _Floats, centres: _Floats, scales: _Floats, axes: _Floats, stretches: _Floats, df: float
    ) -> None: ...
    def log_density(self, points: _Floats) -> _Floats: ...
    def sample(self, size: int, key: NDArray[np.uint64]) -> _Floats: ...
