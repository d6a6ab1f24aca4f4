# Arms that vary about a shared level. Given the level, each is independent of the others, and conjugate.
#
# The level is a logit for Beta arms, a logarithm for Gamma arms, and otherwise a distance from `origin`.

from libc.math cimport INFINITY, exp, log, sqrt

from tossup._core.family cimport BETA, GAMMA, NORMAL, STUDENT_T, Family
from tossup._core.models.special cimport large_log_rising, log_rising, softplus, ten_steps
from tossup._core.vecmath cimport larger, smaller, vexp, vlog, vlog1p


cdef enum:
    GRID = 32  # the levels whose densities are found together


cdef struct Group:
    Family family
    Py_ssize_t arms
    # The arms' separate posteriors: their rows of parameters, `stride` apart.
    const double* parameters
    Py_ssize_t stride
    double shared[2]  # the part of those that is a prior common to all rates, and so is the level's
    double origin
    # Each arm's variance about the level, and its offset, in multiples of these units. A step may be 0.
    double variance_unit, offset_unit
    const double* variances
    const double* offsets
    Py_ssize_t variance_step, offset_step


cdef struct Member:
    double first, second, df  # successes and failures; events and exposure; or a mean and its squared error
    double variance, offset


cdef struct Moments:
    double mean, variance


cdef inline Member member(const Group* group, Py_ssize_t i) noexcept nogil:
    cdef const double* own = group.parameters + i
    cdef double variance = group.variance_unit * group.variances[i * group.variance_step]
    cdef double offset = group.offset_unit * group.offsets[i * group.offset_step], df = 0
    if group.family <= GAMMA:
        return Member(own[0] - group.shared[0], own[group.stride] - group.shared[1], 0, variance, offset)
    if group.family == STUDENT_T:
        df, own = own[0], own + group.stride
    return Member(own[0] - group.origin, own[group.stride] * own[group.stride], df, variance, offset)


cdef inline double concentration(double odds, double variance) noexcept nogil:
    """a + b of an arm's Beta prior. The widest is worth about one success, or one failure if those are rarer."""
    return smaller((odds + 2 + 1 / odds) * (1 / variance + 1) - 2, 4e11)


cdef inline double squared_lift_unit(const Group* group) noexcept nogil:
    """The square of how far a small lift moves an arm along the level's axis, taken at the arms' overall estimate."""
    cdef double total = 0, size = 0, least = INFINITY, mean
    cdef Member arm
    cdef Py_ssize_t i
    if group.family == GAMMA:
        return 1
    for i in range(group.arms):
        arm = member(group, i)
        if group.family == BETA:
            total, size = total + arm.first + arm.second, size + arm.second
        else:
            least = smaller(least, arm.second)
    if group.family == BETA:
        return ((total + 2) / (size + 1)) ** 2
    for i in range(group.arms):
        arm = member(group, i)
        mean = group.origin + arm.first
        total, size = total + least / arm.second * mean * mean, size + least / arm.second
    return (total + least) / size  # with the error's square, so that means either side of 0 still have a size


cdef inline double offset_unit_near_one(const Group* group) noexcept nogil:
    """The same for the offsets of Beta arms, unsquared. It is taken at the rate that they lie either side of.

    Near 1 that differs from the overall rate if the arms' sizes do. It is kept from more than doubling the unit.
    """
    cdef double total = 2, failures = 1, excess = 0
    cdef Member arm
    cdef Py_ssize_t i
    for i in range(group.arms):
        arm = member(group, i)
        total, failures = total + arm.first + arm.second, failures + arm.second
        excess += (arm.first + arm.second) * group.offsets[i * group.offset_step]
    return (total + excess) / larger(failures + excess, failures / 2)


cdef inline void beta_given(Member arm, double level, double* out) noexcept nogil:
    cdef double odds = vexp(level + arm.offset)
    cdef double weight = concentration(odds, arm.variance) / (1 + odds)
    out[0], out[1] = larger(weight * odds + arm.first, 0.5), larger(weight + arm.second, 0.5)


cdef inline void gamma_given(Member arm, double level, double* out) noexcept nogil:
    cdef double weight = 1 / arm.variance + 1
    out[0], out[1] = weight + arm.first, weight * vexp(-(level + arm.offset)) + arm.second


cdef inline void mean_given(const Group* group, Member arm, double level, double* out) noexcept nogil:
    """Its location and its scale."""
    cdef double gap = arm.first - (level + arm.offset), keep = arm.variance / (arm.variance + arm.second)
    if group.family == STUDENT_T:  # the prior is worth so many values, so a surprise raises their variance
        arm.second *= (arm.df + gap * gap / (arm.variance + arm.second)) / (arm.df + 1)
    out[0], out[1] = group.origin + ((level + arm.offset) + keep * gap), sqrt(keep * arm.second)


cdef inline void conditional(const Group* group, Member arm, double level, double* out) noexcept nogil:
    """The arm's posterior parameters, given the level."""
    if group.family == BETA:
        beta_given(arm, level, out)
    elif group.family == GAMMA:
        gamma_given(arm, level, out)
    elif group.family == STUDENT_T:
        out[0] = arm.df + 1
        mean_given(group, arm, level, out + 1)
    else:
        mean_given(group, arm, level, out)


cdef inline void conditional_moments(
    const Group* group, Member arm, const double* levels, double* means, double* variances
) noexcept nogil:
    """Those of `conditional` at GRID levels. A loop for each family lets it vectorise."""
    cdef double[2] parameters
    cdef Moments one
    cdef int n
    if group.family == BETA:
        for n in range(GRID):
            beta_given(arm, levels[n], parameters)
            one = moments(BETA, parameters)
            means[n], variances[n] = one.mean, one.variance
    elif group.family == GAMMA:
        for n in range(GRID):
            gamma_given(arm, levels[n], parameters)
            one = moments(GAMMA, parameters)
            means[n], variances[n] = one.mean, one.variance
    else:
        for n in range(GRID):
            mean_given(group, arm, levels[n], parameters)
            means[n], variances[n] = parameters[0], parameters[1] * parameters[1]


cdef inline Moments moments(Family family, const double* p) noexcept nogil:
    """For Student's t, the location and the squared scale."""
    cdef double total = p[0] + p[1]
    if family == BETA:
        return Moments(p[0] / total, (p[0] / total) * (p[1] / total) / (total + 1))
    if family == GAMMA:
        return Moments(p[0] / p[1], p[0] / p[1] / p[1])
    p += family == STUDENT_T
    return Moments(p[0], p[1] * p[1])


cdef inline void match(Family family, Moments wanted, double* p) noexcept nogil:
    """The inverse of `moments`. It leaves the degrees of freedom as they are."""
    cdef double total
    if family == BETA:
        total = wanted.mean * (1 - wanted.mean) / wanted.variance - 1
        p[0], p[1] = wanted.mean * total, (1 - wanted.mean) * total
    elif family == GAMMA:
        p[0], p[1] = wanted.mean * (wanted.mean / wanted.variance), wanted.mean / wanted.variance
    else:
        p += family == STUDENT_T
        p[0], p[1] = wanted.mean, sqrt(wanted.variance)


cdef inline void add_log_rising(double* x, double k, double sign, double* out) noexcept nogil:
    """`log_rising` at GRID points from 0.5 up, which it may change. One test for all of them lets it vectorise."""
    cdef int small = 0, n
    for n in range(GRID):
        small += x[n] < 10
    if small:
        for n in range(GRID):
            out[n] -= sign * vlog(ten_steps(x[n] + k) / ten_steps(x[n]))
            x[n] += 10
    for n in range(GRID):
        out[n] += sign * large_log_rising(x[n], k)


cdef inline void add_log_likelihoods(Family family, Member arm, const double* levels, double* out) noexcept nogil:
    """Of one arm's data, with its own value integrated out. Terms that no variance or level changes are left out."""
    cdef double total = arm.variance + arm.second, shape = 1 / arm.variance + 1, odds, gap, constant
    cdef double[GRID] a, b, both
    cdef int n
    if family == BETA:
        for n in range(GRID):
            odds = vexp(levels[n] + arm.offset)
            both[n] = concentration(odds, arm.variance)
            b[n] = both[n] / (1 + odds)
            a[n], b[n] = larger(b[n] * odds, 0.5), larger(b[n], 0.5)
        add_log_rising(a, arm.first, 1, out)
        add_log_rising(b, arm.second, 1, out)
        add_log_rising(both, arm.first + arm.second, -1, out)
    elif family == GAMMA:
        constant = log_rising(shape, arm.first) - arm.first * log(shape)
        for n in range(GRID):
            gap = levels[n] + arm.offset
            out[n] += constant + arm.first * gap - (shape + arm.first) * vlog1p(arm.second * vexp(gap) / shape)
    else:
        constant = vlog(total) / 2
        for n in range(GRID):
            gap = arm.first - arm.offset - levels[n]
            gap *= gap / total
            out[n] -= constant + (gap if family == NORMAL else (arm.df + 1) * vlog1p(gap / arm.df)) / 2


cdef inline void log_posterior(const Group* group, const double* levels, double* out) noexcept nogil:
    """At GRID levels. Rates with no success, or no failure, are given half of one."""
    cdef double a = group.shared[0], b = group.shared[1], first = a, second = b
    cdef Member arm
    cdef Py_ssize_t i
    cdef int n
    for n in range(GRID):
        out[n] = 0
    for i in range(group.arms):
        arm = member(group, i)
        add_log_likelihoods(group.family, arm, levels, out)
        first, second = first + arm.first, second + arm.second
    a += larger(0.5 - first, 0)
    if group.family == BETA:
        b += larger(0.5 - second, 0)
        for n in range(GRID):
            out[n] += a * levels[n] - (a + b) * softplus(levels[n])
    elif group.family == GAMMA:
        for n in range(GRID):
            out[n] += a * levels[n] - b * vexp(levels[n])


cdef inline Moments rough_level(const Group* group) noexcept nogil:
    """The arms' mean, with each weighed by how much it says of the level."""
    cdef double events = 0, size = 0, rate, weight, trials
    cdef Member arm
    cdef Py_ssize_t i
    if group.family > GAMMA:
        for i in range(group.arms):
            arm = member(group, i)
            weight = 1 / (arm.variance + arm.second)
            events, size = events + weight * (arm.first - arm.offset), size + weight
        return Moments(events / size, 1 / size)
    for i in range(group.arms):
        arm = member(group, i)
        events, size = events + arm.first, size + arm.second
    rate = (events + 0.5) / (size + group.shared[1] + 0.5 * (group.family == BETA))  # or the odds
    events, size = larger(group.shared[0], 0.5), group.shared[1] + 0.5 * (group.family == BETA)
    for i in range(group.arms):
        arm = member(group, i)
        if group.family == BETA:
            trials = (arm.first + arm.second) / concentration(rate, arm.variance)
        else:
            trials = arm.second * rate / (1 / arm.variance + 1)
        events, size = events + arm.first / (1 + trials), size + arm.second * exp(arm.offset) / (1 + trials)
    return Moments(log(events / size), 1 / events + (group.family == BETA) / size)
