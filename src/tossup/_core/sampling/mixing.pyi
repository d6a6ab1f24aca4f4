import numpy as np
from numpy.typing import NDArray

def split_r_hat_and_ess(traces: NDArray[np.float64]) -> NDArray[np.float64]: ...
