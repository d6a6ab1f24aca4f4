import numpy as np
from numpy.typing import NDArray

TRIALS_LIMIT: float
REWARD_LIMIT: float
BINARY_WIDTH: int
REAL_WIDTH: int

def age(rows: NDArray[np.float64], elapsed: float, half_life: float) -> None: ...
def add(rows: NDArray[np.float64], places: NDArray[np.intp], more: NDArray[np.float64], remove: bool) -> None: ...
def check_time(stored: float, now: float, half_life: float) -> None: ...
