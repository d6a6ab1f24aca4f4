from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

def reduce(values: _Floats, zeros_are_events: bool) -> tuple[float, float, float, float]: ...
def merge_into(total: _Floats, more: _Floats) -> None: ...
def add_up(values: _Floats) -> tuple[float, bool, bool]: ...
