from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class Allocation(IntEnum):
    FIXED = 0
    THOMPSON_DAILY = 1
    THOMPSON_PER_VISITOR = 2

class Doubt(IntEnum):
    NOT_BEST = 0
    LOSS = 1
    VALUE_REMAINING = 2

def simulate(
    protocol: dict[str, object],
    arms: _Floats,
    rates: _Floats,
    key: NDArray[np.uint64],
    first_stream: int,
    days: NDArray[np.int64],
    winner: NDArray[np.int64],
    counts: _Floats,
    paths: _Floats | None,
    records: _Floats | None,
) -> int: ...
