from collections.abc import Callable, Iterable
from typing import Any

from tossup._core.serving.arm_index import ArmIndex
from tossup._core.serving.evidence import Layout

def fork_count() -> int: ...
def has_too_many_successes(successes: float, trials: float) -> bool: ...

class Engine:
    _layout: Layout
    _is_changed: bool
    _is_binary: bool
    _is_alone: bool
    _is_ready: bool
    _is_used: bool
    _half_life: float
    _delay: float
    _min_share: float
    _salt: int
    _clock: Callable[[], float]
    _on_change: Callable[[Any], None]
    @property
    def arms(self) -> tuple[str | int, ...]: ...
    def _configure(
        self, family: int, layout: Layout, is_binary: bool, delay: float, clock: Callable[[], float], key: bytes | None
    ) -> None: ...
    def _get_ready(self) -> None: ...
    def _look_for_arms(self) -> None: ...
    def _arm_index_now(self) -> ArmIndex: ...
    def _counts(self) -> tuple[dict[str | int, tuple[float, float]], float]: ...
    def _visibility(self) -> list[float]: ...
    def _seal(self, earlier: str | None, stamp: int) -> str | None: ...
    def _packed_swings(self) -> str | None: ...
    def _install(
        self,
        arm_index: ArmIndex,
        parts: Iterable[str] | None,
        swings: str | None,
        min_share: float,
        is_shared: bool,
        is_first: bool,
    ) -> float: ...
    def _keep_hours(self) -> None: ...
