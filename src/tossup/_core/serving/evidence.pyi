from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tossup._core.serving.arm_index import ArmIndex

TRIALS_LIMIT: float
REWARD_LIMIT: float
BINARY_WIDTH: int
REAL_WIDTH: int

class Layout:
    width: int
    values: int
    half_life: float
    def __init__(self, is_binary: bool, features: int, half_life: float) -> None: ...
    def pack(self, arm_index: ArmIndex, values: NDArray[np.float64], time: float, stamp: int) -> str: ...
    def combine(self, arm_index: ArmIndex, added: Iterable[str], removed: Iterable[str] = ()) -> str: ...
    def trials(self, arm_index: ArmIndex, text: str, time: float) -> float: ...
    def check_time(self, stored: float, now: float) -> None: ...

def time_of(text: str) -> float: ...
def without_deleted(arm_index: ArmIndex, text: str) -> str: ...
