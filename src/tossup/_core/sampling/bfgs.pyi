from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.models.target import Target

_Floats: TypeAlias = NDArray[np.float64]

def maximise(target: Target, position: _Floats, scales: _Floats, max_steps: int) -> tuple[_Floats, _Floats]: ...
