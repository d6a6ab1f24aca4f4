from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.models.target import Target
from tossup._core.sampling.student_mixture import StudentMixture

_Floats: TypeAlias = NDArray[np.float64]

class Statistic(IntEnum):
    INDEPENDENCE_ACCEPTED = ...
    HMC_ACCEPTED = ...
    OUT_OF_SUPPORT = ...
    DIVERGENCES = ...
    STATISTICS = ...

def advance(
    target: Target,
    settings: dict[str, float],
    inverse_mass: StudentMixture | None,
    proposer: StudentMixture | None,
    walks: _Floats,
    state: _Floats,
    totals: _Floats,
    trace: _Floats,
    first: int,
    last: int,
    key: NDArray[np.uint64],
) -> None: ...
