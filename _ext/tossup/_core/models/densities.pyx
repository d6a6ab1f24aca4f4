"""Log densities that keep their digits at any counts.

The textbook formulas subtract log-Gamma functions, which are huge at large counts and nearly cancel. So counts enter
through Loader's (2000) saddle-point form, in which nothing large cancels:

    log Poisson(k; m) = deviance(k, m) + peak(k)
    deviance(k, m)    = k log(m / k) + k - m, which is 0 at m = k, and is minus half of the usual deviance
    peak(k)           = k log(k) - k - log(k!), which is the log probability at m = k

Beta, Gamma, Binomial and BetaBinomial are ratios of such terms. Each log density is the sum of three parts: a
normaliser that depends on the parameters alone, one that depends on the count, and the `kernel` that joins them. A
normaliser is computed only once if its operands are the same throughout.

In the loops, x is the point, and p, q and r are the family's parameters, in the order of `family.pxd`.
"""

from libc.math cimport INFINITY, M_LN2, M_PI_2, fabs, log, sqrt

from tossup._core.family cimport (
    BERNOULLI, BETA, BETA_BINOMIAL, BINOMIAL, EXPONENTIAL, GAMMA, HALF_CAUCHY, HALF_NORMAL, LOG_NORMAL, NORMAL, POISSON,
    STUDENT_T, UNIFORM, parameter_count,
)
from tossup._core.models.columns cimport OPERANDS, read_column
from tossup._core.vecmath cimport (
    HALF_LOG_2PI, TINY, TWO_TO_64, all_within, any_log, log_less_tangent, larger, reduced_log1pmx, smaller,
    split_exponent, stirling_series, vlog, vlog1p, vlog1pmx, whole_part,
)


cdef enum:
    BLOCK = 256


cdef struct Block:
    double operand[OPERANDS][BLOCK]


cdef enum:  # sets of operands, as bits
    X = 1
    FIRST = 2
    SECOND = 4
    THIRD = 8


cdef double EXP_10 = 22026.465794806718  # exp(10)

cdef double HUGE = 1e300  # leaves room for a sum or a small product
cdef double LEAST_FLOAT = 5e-324
cdef double JUST_INSIDE = 1e-150  # stands for a distance of 0 from a bound; the product of two is still a float
cdef double SQUARABLE = 1e100  # beyond this, log(1 + z**2) is taken as 2 log(z)


cdef inline int normaliser_operands(Family family, bint of_count) noexcept nogil:
    """The operands that `count_normaliser` reads, or else `parameter_normaliser`."""
    if family == BINOMIAL:
        return X | FIRST if of_count else 0
    if family == POISSON:
        return X if of_count else 0
    if family == BETA_BINOMIAL:
        return X | FIRST if of_count else SECOND | THIRD
    if of_count:
        return 0
    if family == BERNOULLI:
        return 0
    if family in (GAMMA, EXPONENTIAL, HALF_NORMAL, HALF_CAUCHY):
        return FIRST
    if family == STUDENT_T:
        return FIRST | THIRD
    return SECOND if family == NORMAL or family == LOG_NORMAL else FIRST | SECOND


cdef inline double deviance(double k, double mean) noexcept nogil:
    """k log(mean / k) + k - mean."""
    cdef double ratio = smaller(mean / k, HUGE), exponent
    cdef double f = split_exponent(ratio * (TWO_TO_64 if ratio < TINY else 1), &exponent)
    exponent -= 64 if ratio < TINY else 0
    cdef double coarse = 0 if exponent == 0 else k * (exponent * M_LN2 + f) + (k - mean)
    return coarse + k * reduced_log1pmx(f) if ratio > 0 else -INFINITY


cdef void add_peaks(const double* counts, double sign, double* out, int n) noexcept nogil:
    """Add or subtract k log(k) - k - log(k!). Under 10, k is raised by 10 for Stirling's series."""
    cdef double[BLOCK] logs
    cdef double k, large, q, rising, square, recurrence
    cdef long long small = 0
    cdef int i
    for i in range(n):
        large = counts[i] + (10 if counts[i] < 10 else 0)
        logs[i] = vlog(large)
        small += counts[i] < 10
    for i in range(n):
        large = counts[i] + (10 if counts[i] < 10 else 0)
        out[i] -= sign * (0.5 * logs[i] + HALF_LOG_2PI + stirling_series(large))
    if small == 0:
        return
    # Logs of ratios, since a difference of logs would lose a digit.
    for i in range(n):
        logs[i] = counts[i] * vlog(larger(counts[i] / (counts[i] + 10), TINY))
    for i in range(n):
        k = counts[i]
        q = k * (k + 11)  # (k + 1) (k + 2) ... (k + 10), in pairs: (k + j) (k + 11 - j) = q + j (11 - j)
        rising = (q + 10) * (q + 18) * (q + 24) * (q + 28) * (q + 30)
        square = (k + 10) * (k + 10)
        recurrence = logs[i] + vlog(EXP_10 * rising / (square * square * square * square * square))
        out[i] += sign * (recurrence if k < 10 else 0)


cdef void add_split_peaks(const double* a, const double* b, double sign, double* out, int n) noexcept nogil:
    """The peaks of a and b, less that of their sum."""
    cdef double[BLOCK] total
    cdef int i
    for i in range(n):
        total[i] = a[i] + b[i]
    add_peaks(a, sign, out, n)
    add_peaks(b, sign, out, n)
    add_peaks(total, -sign, out, n)


cdef void add_beta_normalisers(const double* a, const double* b, double sign, double* out, int n) noexcept nogil:
    cdef int i
    add_split_peaks(a, b, sign, out, n)
    for i in range(n):
        out[i] += sign * any_log(smaller(a[i], b[i]) * (larger(a[i], b[i]) / (a[i] + b[i])))


cdef inline double expected(double total, double share) noexcept nogil:
    """Their product, which must not underflow to 0 when a tiny shape is the total."""
    return larger(total * share, LEAST_FLOAT) if share > 0 else 0


cdef inline double split_deviance(double a, double b, double x, double rest) noexcept nogil:
    """The deviance of counts a and b from the shares x and `rest`, which sum to 1."""
    return deviance(a, expected(a + b, x)) + deviance(b, expected(a + b, rest))


cdef inline double at_bound(double distance, double shape) noexcept nogil:
    """What to add where a density was evaluated just inside its bound, instead of on or beyond it."""
    cdef double limit = INFINITY if shape < 1 else -INFINITY if shape > 1 else 0
    return 0 if distance > 0 else limit if distance == 0 else -INFINITY


cdef inline double inside(double distance) noexcept nogil:
    return distance if distance > 0 else JUST_INSIDE


cdef inline bint is_count(double k, double most) noexcept nogil:
    return (k >= 0) & (k <= most) & (k == whole_part(k))


cdef inline double log1p_square(double z) noexcept nogil:
    """log(1 + z**2), for z >= 0."""
    return (1 if z < SQUARABLE else 2) * vlog1p(z * z if z < SQUARABLE else z) if z < INFINITY else INFINITY


cdef inline double log_of(double ratio, double excess) noexcept nogil:
    """log(ratio), where the excess is ratio - 1 with its own digits."""
    return log_less_tangent(ratio, excess) + excess


cdef void parameter_normaliser(Family family, const Block* block, double* out, int n) noexcept nogil:
    cdef const double* p = block.operand[1]
    cdef const double* q = block.operand[2]
    cdef const double* r = block.operand[3]
    cdef double[BLOCK] half, half_more
    cdef int i
    if family == BETA:
        add_beta_normalisers(p, q, 1, out, n)
    elif family == BETA_BINOMIAL:
        add_beta_normalisers(q, r, 1, out, n)
    elif family == GAMMA:
        for i in range(n):
            out[i] = any_log(p[i])
        add_peaks(p, 1, out, n)
    elif family == STUDENT_T:
        for i in range(n):
            half[i], half_more[i] = p[i] / 2, p[i] / 2 + 0.5
            out[i] = half[i] * vlog1pmx(1 / p[i]) - 0.5 * vlog1p(1 / p[i]) - HALF_LOG_2PI - any_log(r[i])
        add_peaks(half, 1, out, n)
        add_peaks(half_more, -1, out, n)
    elif family == UNIFORM:
        for i in range(n):
            out[i] = -any_log(q[i] - p[i])
    elif family == EXPONENTIAL:
        for i in range(n):
            out[i] = any_log(p[i])
    elif family == HALF_NORMAL:
        for i in range(n):
            out[i] = M_LN2 - HALF_LOG_2PI - any_log(p[i])
    elif family == HALF_CAUCHY:
        for i in range(n):
            out[i] = -log(M_PI_2) - any_log(p[i])
    else:
        for i in range(n):
            out[i] = -HALF_LOG_2PI - any_log(q[i])


cdef void count_normaliser(Family family, const Block* block, double* out, int n) noexcept nogil:
    cdef const double* k = block.operand[0]
    cdef const double* trials = block.operand[1]
    cdef double[BLOCK] failures
    cdef int i
    for i in range(n):
        out[i] = 0 if is_count(k[i], HUGE if family == POISSON else trials[i]) else -INFINITY
        failures[i] = trials[i] - k[i]
    if family == POISSON:
        add_peaks(k, 1, out, n)
    else:
        add_split_peaks(k, failures, 1, out, n)


cdef void kernel(Family family, const Block* block, double* out, int n) noexcept nogil:
    """The part of the log density that joins x and the parameters. Outside the support it may be NaN."""
    cdef const double* x = block.operand[0]
    cdef const double* p = block.operand[1]
    cdef const double* q = block.operand[2]
    cdef const double* r = block.operand[3]
    cdef double[BLOCK] a, b, rate, rest
    cdef double y, z
    cdef int i
    if family == BETA:
        for i in range(n):
            y, z = inside(x[i]), inside(1 - x[i])
            out[i] = (split_deviance(p[i], q[i], y, z) - any_log(y * z)
                      + at_bound(x[i], p[i]) + at_bound(1 - x[i], q[i]))
    elif family == GAMMA:
        for i in range(n):
            y = inside(x[i])
            out[i] = deviance(p[i], q[i] * y) - any_log(y) + at_bound(x[i], p[i])
    elif family == NORMAL:
        for i in range(n):
            z = (x[i] - p[i]) / q[i]
            out[i] = -0.5 * z * z
    elif family == STUDENT_T:
        for i in range(n):
            out[i] = -(p[i] + 1) / 2 * log1p_square(fabs(x[i] - q[i]) / (r[i] * sqrt(p[i])))
    elif family == HALF_CAUCHY:
        for i in range(n):
            out[i] = -log1p_square(x[i] / p[i]) if x[i] >= 0 else -INFINITY
    elif family == HALF_NORMAL:
        for i in range(n):
            z = x[i] / p[i]
            out[i] = -0.5 * z * z if x[i] >= 0 else -INFINITY
    elif family == EXPONENTIAL:
        for i in range(n):
            out[i] = -p[i] * x[i] if x[i] >= 0 else -INFINITY
    elif family == BERNOULLI:
        for i in range(n):
            y, z = p[i] if x[i] == 1 else 1 - p[i], p[i] - 1 if x[i] == 1 else -p[i]
            out[i] = log_of(y, z) if is_count(x[i], 1) & (y > 0) & (y <= 1) else -INFINITY
    elif family == UNIFORM:
        for i in range(n):
            out[i] = 0 if (p[i] <= x[i]) & (x[i] <= q[i]) else -INFINITY
    elif family == LOG_NORMAL:
        for i in range(n):
            y = any_log(x[i])
            z = (y - p[i]) / q[i]
            out[i] = -0.5 * z * z - y if x[i] < INFINITY else -INFINITY
    elif family == BINOMIAL:
        for i in range(n):
            out[i] = split_deviance(x[i], p[i] - x[i], q[i], 1 - q[i])
    elif family == POISSON:
        for i in range(n):
            out[i] = deviance(x[i], p[i])
    else:
        # A BetaBinomial is the likelihood times the prior over the posterior. That is the same at any rate, so it is
        # taken at the posterior mean.
        for i in range(n):
            a[i], b[i] = q[i] + x[i], r[i] + (p[i] - x[i])
            y = 1 / (a[i] + b[i])
            rate[i], rest[i] = a[i] * y, b[i] * y
        for i in range(n):
            out[i] = split_deviance(x[i], p[i] - x[i], rate[i], rest[i])
        for i in range(n):
            out[i] += split_deviance(q[i], r[i], rate[i], rest[i])
        add_beta_normalisers(a, b, -1, out, n)


cdef inline bint varies(Column column, Py_ssize_t size) noexcept nogil:
    """Whether its values differ. Stacking repeats a shared parameter, so the stride alone cannot tell."""
    if column.stride != 1 or size == 0:
        return column.stride != 0
    return column.values[0] != column.values[size - 1] or not all_within(
        column.values, size, column.values[0], column.values[0])


cdef void log_densities(Family family, const Column* columns, double* out, Py_ssize_t size) noexcept nogil:
    """Write the log density at each point. It is -inf outside the support."""
    cdef Block block
    cdef double[2][BLOCK] normaliser
    cdef double[BLOCK] terms
    cdef double term
    cdef Py_ssize_t start = 0
    cdef int varying = 0, reads, n, distinct, i, j
    for j in range(1 + parameter_count(family)):
        varying |= varies(columns[j], size) << j
    while start < size:
        n = min(BLOCK, size - start)
        for j in range(1 + parameter_count(family)):
            if start == 0 or varying >> j & 1:
                read_column(columns[j], start, n, block.operand[j])
        for j in range(2):  # the parameters' normaliser, and then the count's
            reads = normaliser_operands(family, j)
            if start and not reads & varying:
                continue
            distinct = n if reads & varying else 1
            for i in range(distinct):
                normaliser[j][i] = 0
            if reads and j == 0:
                parameter_normaliser(family, &block, normaliser[j], distinct)
            elif reads:
                count_normaliser(family, &block, normaliser[j], distinct)
            for i in range(distinct, n):
                normaliser[j][i] = normaliser[j][0]
        kernel(family, &block, terms, n)
        for i in range(n):
            term = terms[i] + normaliser[0][i] + normaliser[1][i]
            out[start + i] = term if term == term else -INFINITY
        start += n
