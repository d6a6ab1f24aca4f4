from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class Range:
    least: float
    most: float
    whole: bool
    text: str
    def __init__(self, least: float, most: float, whole: bool, text: str) -> None: ...

def stack(columns: tuple[object, ...]) -> _Floats | None: ...
def within(values: NDArray[np.float64], least: float, most: float) -> bool: ...
def seal(stacked: _Floats, ranges: tuple[Range, ...]) -> bool: ...
