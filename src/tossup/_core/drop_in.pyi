import numpy as np
from numpy.typing import NDArray

def best_reciprocal(rates: NDArray[np.float64], minimize: bool) -> float | None: ...
