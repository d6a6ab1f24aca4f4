import numpy as np
from numpy.typing import NDArray

def take(values: NDArray[np.float64]) -> tuple[float, int, int, int]: ...
