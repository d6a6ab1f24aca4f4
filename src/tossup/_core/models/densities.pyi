from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

def log_density(family: Family, operands: list[_Floats], out: _Floats) -> None: ...
