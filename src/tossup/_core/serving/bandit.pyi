from collections.abc import Iterable
from typing import SupportsFloat, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from tossup._core.serving.arm_index import ArmIndex
from tossup._core.serving.engine import Engine

_Floats: TypeAlias = NDArray[np.float64]
_Name: TypeAlias = str | int
_Among: TypeAlias = Iterable[_Name] | None
_Key: TypeAlias = str | bytes | int | None

class ContextFree(Engine):
    _do_rates_swing: bool
    def _posteriors(self) -> tuple[ArmIndex, _Floats]: ...
    def _allocation(self, among: _Among) -> _Floats: ...
    def _learn_many(
        self, arm: _Name, rewards: _Floats, counted: bool, when: float | None, position: int | None
    ) -> None: ...
    def update(
        self,
        arm: _Name,
        reward: SupportsFloat,
        *,
        counted: bool = False,
        when: float | None = None,
        position: int | None = None,
    ) -> None: ...
    def update_counts(
        self,
        arm: _Name,
        successes: float | None = None,
        trials: float = 0,
        *,
        when: float | None = None,
        position: int | None = None,
    ) -> None: ...
    @overload
    def choose(self, n: None = None, *, among: _Among = None, key: _Key = None) -> _Name: ...
    @overload
    def choose(self, n: int, *, among: _Among = None) -> list[_Name]: ...
    def choose_with_probability(self, *, among: _Among = None, key: _Key = None) -> tuple[_Name, float]: ...
    def rank(self, k: int, *, among: _Among = None, key: _Key = None) -> list[_Name]: ...
    def rank_with_probability(
        self, k: int, *, among: _Among = None, key: _Key = None, draws: int = 2000
    ) -> tuple[list[_Name], list[float]]: ...
