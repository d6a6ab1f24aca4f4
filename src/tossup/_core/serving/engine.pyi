from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tossup._core.serving.lineup import Lineup

class Engine:
    _is_changed: bool
    _is_binary: bool
    _is_alone: bool
    _half_life: float
    _delay: float
    _min_share: float
    _salt: int
    _clock: Callable[[], float]
    _changes: set[str | int] | None
    _key: str | int
    @property
    def arms(self) -> tuple[str | int, ...]: ...
    def _configure(
        self,
        family: int,
        width: int,
        is_binary: bool,
        half_life: float,
        delay: float,
        clock: Callable[[], float],
        key: bytes | None,
    ) -> None: ...
    def _snapshot(
        self, lineup: Lineup, take: bool
    ) -> tuple[NDArray[np.float64], float, NDArray[np.float64] | None]: ...
    def _install(
        self, lineup: Lineup, sources: NDArray[np.intp], base: NDArray[np.float64] | None, when: float, min_share: float
    ) -> None: ...
