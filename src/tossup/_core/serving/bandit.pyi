from collections.abc import Callable
from typing import SupportsFloat, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Name: TypeAlias = str | int

MOST_TRIALS: float
MOST_REWARD: float

class Engine:
    _names: tuple[_Name, ...]
    _live: int
    _real: bool
    _min_share: float
    _half_life: float
    _clock: Callable[[], float]
    def _configure(
        self, real: bool, prior: tuple[float, float], min_share: float, half_life: float, clock: Callable[[], float]
    ) -> None: ...
    def _seed(self, key: bytes, seeded: bool) -> None: ...
    def _arrange(self, before: tuple[_Name, ...], names: tuple[_Name, ...], live: int) -> bool: ...
    def _add(
        self,
        arm: _Name,
        row: tuple[object, ...],
        lowest: float,
        highest: float,
        counted: bool,
        when: float | None,
    ) -> None: ...
    def _merge(
        self, before: tuple[_Name, ...], rows: _Floats, rewards: tuple[float, ...], when: float, replace: bool
    ) -> bool: ...
    def _snapshot(
        self, take_unsent: bool = False
    ) -> tuple[tuple[_Name, ...], int, _Floats, float, float, float, float]: ...
    def _posteriors(self) -> tuple[_Floats, list[float]]: ...
    def allocation(self) -> _Floats: ...
    @property
    def arms(self) -> tuple[_Name, ...]: ...
    def update(
        self, arm: _Name, reward: SupportsFloat, *, counted: bool = False, when: float | None = None
    ) -> None: ...
    @overload
    def choose(self, n: None = None) -> _Name: ...
    @overload
    def choose(self, n: int) -> list[_Name]: ...
    def choose_with_probability(self) -> tuple[_Name, float]: ...
