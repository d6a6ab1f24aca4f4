from tossup._core.sampling.sampler cimport Stream


# The order matters: code tells the groups apart by comparing with ADD, WHERE, UNIFORM and LOAD, which begin them.
# The operands are called a, b and c.
cpdef enum Op:
    # Of one operand, entry by entry.
    COPY
    ABSOLUTE
    SQRT
    EXP
    EXPM1
    LOG
    LOG1P
    EXPIT
    SOFTPLUS
    FLOOR
    RINT
    SIN
    COS
    ARCTAN
    ERFC
    LOG_NDTR
    NDTRI_EXP  # its inverse, for a tail of at most one half
    GAMMALN
    DIGAMMA
    TRIGAMMA
    # Of two.
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    CHAIN  # a * b, but 0 where a is, whatever b holds
    FLOOR_DIVIDE
    REMAINDER
    MAXIMUM
    LOGADDEXP
    LOG_RISING  # log Gamma(a + b) - log Gamma(a)
    LESS
    LESS_EQUAL
    EQUAL
    # Of three.
    WHERE
    CLIP
    MULTIPLY_ADD
    POWER  # a ** b, where c is log |a|, which the gradient needs too
    BETA_CDF  # of Beta(a, b), at c
    GAMMA_TAIL  # of shape a, below b; or if c is not 0, above it
    # Random draws.
    UNIFORM
    NORMAL
    LOG_GAMMA  # of shape a
    BINOMIAL  # of a trials, with chance b
    # Those that move values between entries, which `tape` does itself.
    LOAD  # from a table of numbers
    SPREAD  # one entry to many
    GATHER  # by a table of indices
    SCATTER  # its transpose, which adds
    MATVEC  # by a table that is a matrix
    VECMAT  # its transpose
    DOT  # the sum of CHAIN
    SUM_SOFTPLUS
    CUMSUM
    LOOP


cdef int operand_count(Op op) noexcept nogil
cdef void apply(
    Op op, const double* a, const double* b, const double* c, double* out, Py_ssize_t n, Stream* stream
) noexcept nogil
