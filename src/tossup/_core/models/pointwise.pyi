from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

class Method(IntEnum):
    LOGPDF = 0
    PDF = 1
    CDF = 2
    SF = 3
    PPF = 4
    ISF = 5

def evaluate(family: Family, method: Method, parameters: object, x: object) -> _Floats | None: ...
def interval(family: Family, parameters: object, confidence: object) -> tuple[_Floats, _Floats] | None: ...
def fill(family: Family, method: Method, operands: list[_Floats], out: _Floats) -> None: ...
