from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.models.target import Target
from tossup._core.sampling.ellipsoids import Ellipsoids

_Floats: TypeAlias = NDArray[np.float64]

class Count(IntEnum):
    JUMPS = ...
    GLIDES = ...
    WALLS = ...
    DIVERGENCES = ...
    COUNTS = ...

def advance(
    target: Target,
    plan: dict[str, float],
    metric: Ellipsoids | None,
    mixture: Ellipsoids | None,
    hops: _Floats,
    state: _Floats,
    totals: _Floats,
    trace: _Floats,
    first: int,
    last: int,
    key: NDArray[np.uint64],
) -> None: ...
