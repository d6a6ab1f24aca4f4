from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

class Runs:
    def __init__(self, key: NDArray[np.uint64], first_stream: int, values: _Floats, chances: _Floats) -> None: ...
    def split(self, live: NDArray[np.intp], shares: _Floats, visitors: float, exact: bool) -> _Floats: ...
    def serve(self, live: NDArray[np.intp], today: _Floats, totals: _Floats) -> None: ...
    def serve_each(
        self, live: NDArray[np.intp], shapes: _Floats, visitors: int, totals: _Floats, minimize: bool
    ) -> _Floats: ...
