from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def draw(
    bit_generator: np.random.BitGenerator,
    parameters: _Floats,
    logs: bool,
    chance: tuple[float, ...] | None,
    means: _Floats,
    variances: _Floats | None,
) -> None: ...
