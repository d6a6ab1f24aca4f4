cpdef enum Family:  # with the parameters that the kernels take
    BETA  # a, b
    GAMMA  # shape, rate
    NORMAL  # loc, scale
    STUDENT_T  # df, loc, scale
    UNIFORM  # low, high
    LOG_NORMAL  # mu, sigma
    BINOMIAL  # n, p
    POISSON  # rate
    BETA_BINOMIAL  # n, a, b
    # Those whose densities and draws are built from the others'.
    HURDLE  # a Beta's a and b, times an inverse Gamma with a shape and a scale
    DIRICHLET  # a concentration for each category
    CATEGORICAL  # a probability for each
    INVERSE_GAMMA  # shape, scale
    # Special cases of those, whose own formulas are shorter.
    EXPONENTIAL  # rate
    HALF_NORMAL  # scale
    HALF_CAUCHY  # scale
    BERNOULLI  # p
    # Those that only the generator has, with NumPy's parameters.
    CHI_SQUARE  # df
    SCALED_GAMMA  # shape, scale
    NEGATIVE_BINOMIAL  # n, p


cdef inline int parameter_count(Family family) noexcept nogil:
    """For any family that has a fixed number."""
    if family == HURDLE:
        return 4
    if family == STUDENT_T or family == BETA_BINOMIAL:
        return 3
    return 1 if family == POISSON or EXPONENTIAL <= family <= CHI_SQUARE else 2
