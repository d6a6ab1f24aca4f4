from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class Tape:
    rows: int
    def __init__(
        self, code: list[list[int]], tables: list[NDArray[Any]], constants: int, rows: int, width: int, chunk: int
    ) -> None: ...
    def with_numbers(self, numbers: dict[int, _Floats]) -> Tape: ...
    def run(
        self, first_row: int, inputs: _Floats, outputs: _Floats, key: NDArray[np.uint64] | None, index: int
    ) -> None: ...
