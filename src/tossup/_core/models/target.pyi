from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from tossup._core.models.tape import Tape

class Row(IntEnum):
    POWER = ...
    LOG_PRIOR = ...
    LOG_LIKELIHOOD = ...
    POSITION = ...

class Target:
    dimensions: int
    rows: int
    width: int

class TapeTarget(Target):
    def __init__(self, dimensions: int, density: Tape, gradient: Tape) -> None: ...

class PythonTarget(Target):
    def __init__(self, dimensions: int, function: Callable[[NDArray[np.float64], bool], None]) -> None: ...
