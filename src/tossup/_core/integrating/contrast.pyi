from enum import IntEnum

class Kind(IntEnum):
    DIFFERENCE = 0
    LIFT = 1
    MARGINAL = 2
