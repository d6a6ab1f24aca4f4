from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def whole_shares(log_weights: _Floats, top: float, scale: float) -> int: ...
def cumulate(values: _Floats) -> None: ...
def resample(
    log_weights: _Floats, top: float, total: float, points: _Floats, span: float, out: NDArray[np.intp]
) -> None: ...
