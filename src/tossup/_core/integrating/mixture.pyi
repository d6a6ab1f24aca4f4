from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family
from tossup._core.integrating.contrast import Kind

_Floats: TypeAlias = NDArray[np.float64]

def evaluate(
    family: Family,
    parameters: _Floats,
    weights: _Floats,
    starts: NDArray[np.intp],
    points: _Floats,
    kind: Kind,
    of_quantiles: bool,
) -> None: ...
