from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

def salt_of(text: str | bytes | int) -> int: ...

class ArmIndex:
    names: tuple[str | int, ...]
    live: int
    def __init__(
        self,
        names: tuple[str | int, ...],
        live: int,
        priors: NDArray[np.float64],
        cleared: NDArray[np.int64],
        deleted: Iterable[str | int],
    ) -> None: ...
    def require(self, arm: str | int) -> None: ...
    def copy(self) -> ArmIndex: ...
