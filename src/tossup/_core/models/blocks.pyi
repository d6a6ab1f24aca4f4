from enum import IntEnum
from typing import Any

from tossup._checks import Floats

class VarianceFunction(IntEnum):
    CONSTANT = 0
    POISSON = 1
    BINOMIAL = 2

# The first three arguments are named tuples from `tables.estimate.uncertainty`, which this layer may not import.
def compare_within_blocks(cells: Any, arm_blocks: Any, rows: Any, variance_function: VarianceFunction) -> Floats: ...
