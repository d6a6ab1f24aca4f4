from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

def posterior(family: Family, operands: tuple[object, ...]) -> _Floats | None: ...
