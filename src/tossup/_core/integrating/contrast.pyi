from enum import IntEnum

class Kind(IntEnum):
    DIFFERENCE = 0
    LIFT = 1
    MARGINAL = 2

class Function(IntEnum):
    CDF = 0
    PDF = 1
    QUANTILE = 2
    SF = 3
