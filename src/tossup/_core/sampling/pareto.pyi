from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def collect_above(values: _Floats, threshold: float, out: _Floats) -> tuple[int, int]: ...
def fit(excess: _Floats) -> tuple[float, float]: ...
