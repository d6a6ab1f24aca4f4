from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tossup._core.serving.arm_index import ArmIndex
from tossup._core.serving.engine import Engine

_Floats: TypeAlias = NDArray[np.float64]
_Name: TypeAlias = str | int
_Among: TypeAlias = Iterable[_Name] | None
_Key: TypeAlias = str | bytes | int | None

MOST_FEATURES: int

class Linear(Engine):
    def _set_features(self, features: int) -> None: ...
    def _posteriors(self, x: ArrayLike) -> tuple[ArmIndex, _Floats]: ...
    def _allocation(self, x: ArrayLike, among: _Among) -> _Floats: ...
    def _fitted(self) -> dict[str, Any]: ...
    def _learn_many(
        self, arm: _Name, xs: _Floats, rewards: _Floats, counted: bool, when: float | None, position: int | None
    ) -> None: ...
    def update(
        self,
        arm: _Name,
        x: ArrayLike,
        reward: SupportsFloat,
        *,
        counted: bool = False,
        when: float | None = None,
        position: int | None = None,
    ) -> None: ...
    def update_counts(
        self, arm: _Name, x: ArrayLike, *, trials: float = 1, when: float | None = None, position: int | None = None
    ) -> None: ...
    def choose(self, x: ArrayLike, *, among: _Among = None, key: _Key | Sequence[_Key] = None) -> Any: ...
    def choose_with_probability(
        self, x: ArrayLike, *, among: _Among = None, key: _Key | Sequence[_Key] = None
    ) -> tuple[Any, Any]: ...
    def rank(self, x: ArrayLike, k: int, *, among: _Among = None, key: _Key = None) -> list[_Name]: ...
    def rank_with_probability(
        self, x: ArrayLike, k: int, *, among: _Among = None, key: _Key = None, draws: int = 2000
    ) -> tuple[list[_Name], list[float]]: ...
