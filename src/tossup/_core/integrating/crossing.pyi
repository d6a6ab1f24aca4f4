from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def heights_crossed(times: _Floats, chances: _Floats, floors: _Floats) -> _Floats: ...
