from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family

_Floats: TypeAlias = NDArray[np.float64]

class Source:
    def __init__(self, bit_generator: np.random.BitGenerator) -> None: ...
    def key(self) -> NDArray[np.uint64]: ...

def draw(
    source: Source,
    code: Family,
    parameters: tuple[object, ...],
    size: object,
    out: object = None,
    as_integers: bool = False,
) -> Any: ...
def dirichlet(source: Source, alpha: object, size: object) -> _Floats | None: ...
