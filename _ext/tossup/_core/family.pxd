# The families of distributions, each with the parameters that the kernels take, in order.
#
# Kernels test for ranges of this enum, such as `family <= GAMMA`, so add a new family at the end.

cpdef enum Family:
    BETA  # a, b
    GAMMA  # shape, rate
    NORMAL  # loc, scale
    STUDENT_T  # df, loc, scale
    UNIFORM  # low, high
    LOG_NORMAL  # mu, sigma
    BINOMIAL  # n, p
    POISSON  # rate
    BETA_BINOMIAL  # n, a, b
    # The densities and draws of these are built from those of the families above.
    HURDLE  # a Beta's a and b, times an inverse Gamma with a shape and a scale
    DIRICHLET  # a concentration for each category
    CATEGORICAL  # a probability for each category
    INVERSE_GAMMA  # shape, scale
    # These are special cases of the families above, whose own formulas are shorter.
    EXPONENTIAL  # rate
    HALF_NORMAL  # scale
    HALF_CAUCHY  # scale
    BERNOULLI  # p
    # Only the generator has these, and they take NumPy's parameters.
    CHI_SQUARE  # df
    SCALED_GAMMA  # shape, scale
    NEGATIVE_BINOMIAL  # n, p


cdef inline int parameter_count(Family family) noexcept nogil:
    """The number of parameters. It does not apply to DIRICHLET or CATEGORICAL, where the number varies."""
    if family == HURDLE:
        return 4
    if family == STUDENT_T or family == BETA_BINOMIAL:
        return 3
    if family == POISSON or EXPONENTIAL <= family <= CHI_SQUARE:
        return 1
    return 2
