from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.sampling.weights import Weighting

_Floats: TypeAlias = NDArray[np.float64]

class Histogram:
    def __init__(self, weights: Weighting, values: _Floats) -> None: ...
    def quantiles(self, q: _Floats, with_errors: bool) -> _Floats: ...
