import numpy as np
from numpy.typing import NDArray

def rising(x: float, counts: NDArray[np.float64]) -> tuple[float, float, float]: ...
