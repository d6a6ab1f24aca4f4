import numpy as np
from numpy.typing import NDArray

def diagnose(traces: NDArray[np.float64]) -> NDArray[np.float64]: ...
