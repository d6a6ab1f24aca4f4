from tossup._core.sampling.sampler cimport Stream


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
    GAMMALN
    DIGAMMA
    TRIGAMMA
    # Of two.
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    CHAIN  # a * b, but 0 where a is, whatever b holds
    POWER
    MAXIMUM
    LOGADDEXP
    LOG_RISING
    LESS
    LESS_EQUAL
    EQUAL
    # Of three.
    WHERE
    CLIP
    MULTIPLY_ADD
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
    CUMSUM
    LOOP


cdef int operand_count(Op op) noexcept nogil
cdef void apply(
    Op op, const double* a, const double* b, const double* c, double* out, Py_ssize_t n, Stream* stream
) noexcept nogil
