from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Inverse: TypeAlias = Callable[[_Floats], _Floats]

EDGES: _Floats

class Quantiles:
    least: float
    most: float
    def __init__(self, ppf: _Inverse, isf: _Inverse, low: float, high: float) -> None: ...
    def at(self, panels: _Floats) -> _Floats: ...

def integrate(values: _Floats, panels: _Floats) -> _Floats: ...
def add_up(found: _Floats, panels: _Floats, far: float) -> tuple[float, float, float, float]: ...
