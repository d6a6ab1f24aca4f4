from enum import IntEnum

class Family(IntEnum):
    BETA = 0
    GAMMA = 1
    NORMAL = 2
    STUDENT_T = 3
    UNIFORM = 4
    LOG_NORMAL = 5
    BINOMIAL = 6
    POISSON = 7
    BETA_BINOMIAL = 8
    HURDLE = 9
    DIRICHLET = 10
    CATEGORICAL = 11
    EXPONENTIAL = 12
    HALF_NORMAL = 13
    HALF_CAUCHY = 14
    BERNOULLI = 15
    CHI_SQUARE = 16
    SCALED_GAMMA = 17
    NEGATIVE_BINOMIAL = 18
