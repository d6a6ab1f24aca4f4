from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.sampling.weights import Weighting

_Floats: TypeAlias = NDArray[np.float64]

def rank_sums(sums: _Floats, draws: float) -> _Floats: ...
def rank_draws(values: _Floats, weights: Weighting, minimize: bool) -> _Floats: ...
