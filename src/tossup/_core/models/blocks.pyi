from enum import IntEnum
from typing import Any

from tossup._checks import Floats

class Variation(IntEnum):
    CONSTANT = 0
    POISSON = 1
    BINOMIAL = 2

def compare_within_blocks(cells: Any, plots: Any, rows: Any, variation: Variation) -> Floats: ...
