# The hierarchical model behind pooling: arms that vary about a shared mean, mu.
#
# Each arm's prior is centred on mu plus the arm's own offset, and has a given variance. That prior is a Beta, a Gamma
# or a normal, to match the family. So given mu, the arms are independent and each has a conjugate posterior. This
# module finds those posteriors, and the posterior of mu with the arms integrated out.
#
# Mu is on the logit scale for Beta arms, and on the log scale for Gamma arms. For means, it is a distance from
# `origin`. `family <= GAMMA` picks out the two families of rates.

from libc.math cimport INFINITY, exp, log, sqrt

from tossup._core.family cimport BETA, GAMMA, NORMAL, STUDENT_T, Family
from tossup._core.models.special cimport large_log_rising, log_rising, softplus, ten_steps
from tossup._core.vecmath cimport larger, smaller, vexp, vlog, vlog1p


cdef extern from *:
    const double MOST_CONCENTRATION "4e11"  # This cap on a prior's a + b leaves room for the data under MAX_SHAPE.


cdef enum:
    GRID = 32  # the values of mu whose densities are found together


cdef struct Group:
    Family family
    Py_ssize_t arms
    # The arms' separate posteriors: their rows of parameters, `stride` apart.
    const double* parameters
    Py_ssize_t stride
    double shared[2]  # the part of those that is a prior common to all rates, and so belongs to mu
    double origin
    # Each arm's variance about mu, and its offset, in multiples of these units. A step may be 0.
    double variance_unit, offset_unit
    const double* variances
    const double* offsets
    Py_ssize_t variance_step, offset_step


cdef struct Member:
    # One arm's data, and its prior about mu.
    double first, second, df  # successes and failures; events and exposure; or a mean and its squared error
    double variance, offset


cdef struct Moments:
    double mean, variance


cdef inline Member member(const Group* group, Py_ssize_t i) noexcept nogil:
    """Read arm i of the group."""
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
    return smaller((odds + 2 + 1 / odds) * (1 / variance + 1) - 2, MOST_CONCENTRATION)


cdef inline double squared_lift_unit(const Group* group) noexcept nogil:
    """The square of how far a small lift moves an arm along mu's axis, taken at the arms' overall estimate."""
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
    """How far a small lift moves a Beta arm's offset, taken at the rate that the arms lie either side of.

    Near 1, that differs from the overall rate if the arms' sizes differ. It is kept from more than doubling the unit.
    """
    cdef double total = 2, failures = 1, excess = 0
    cdef Member arm
    cdef Py_ssize_t i
    for i in range(group.arms):
        arm = member(group, i)
        total, failures = total + arm.first + arm.second, failures + arm.second
        excess += (arm.first + arm.second) * group.offsets[i * group.offset_step]
    return (total + excess) / larger(failures + excess, failures / 2)


cdef inline void beta_given(Member arm, double mu, double* out) noexcept nogil:
    cdef double odds = vexp(mu + arm.offset)
    cdef double weight = concentration(odds, arm.variance) / (1 + odds)
    out[0], out[1] = larger(weight * odds + arm.first, 0.5), larger(weight + arm.second, 0.5)


cdef inline void gamma_given(Member arm, double mu, double* out) noexcept nogil:
    cdef double weight = 1 / arm.variance + 1
    out[0], out[1] = weight + arm.first, weight * vexp(-(mu + arm.offset)) + arm.second


cdef inline void mean_given(const Group* group, Member arm, double mu, double* out) noexcept nogil:
    """Write the location and scale of a normal or Student's t arm's posterior, given mu."""
    cdef double gap = arm.first - (mu + arm.offset), keep = arm.variance / (arm.variance + arm.second)
    if group.family == STUDENT_T:  # the prior is worth so many values, so a surprise raises their variance
        arm.second *= (arm.df + gap * gap / (arm.variance + arm.second)) / (arm.df + 1)
    out[0], out[1] = group.origin + ((mu + arm.offset) + keep * gap), sqrt(keep * arm.second)


cdef inline void conditional(const Group* group, Member arm, double mu, double* out) noexcept nogil:
    """Write the arm's posterior parameters, given mu."""
    if group.family == BETA:
        beta_given(arm, mu, out)
    elif group.family == GAMMA:
        gamma_given(arm, mu, out)
    elif group.family == STUDENT_T:
        out[0] = arm.df + 1
        mean_given(group, arm, mu, out + 1)
    else:
        mean_given(group, arm, mu, out)


cdef inline void conditional_moments(
    const Group* group, Member arm, const double* mus, double* means, double* variances
) noexcept nogil:
    """Write the moments of `conditional` at GRID values of mu. A loop for each family lets it vectorise."""
    cdef double[2] parameters
    cdef Moments one
    cdef int n
    if group.family == BETA:
        for n in range(GRID):
            beta_given(arm, mus[n], parameters)
            one = moments(BETA, parameters)
            means[n], variances[n] = one.mean, one.variance
    elif group.family == GAMMA:
        for n in range(GRID):
            gamma_given(arm, mus[n], parameters)
            one = moments(GAMMA, parameters)
            means[n], variances[n] = one.mean, one.variance
    else:
        for n in range(GRID):
            mean_given(group, arm, mus[n], parameters)
            means[n], variances[n] = parameters[0], parameters[1] * parameters[1]


cdef inline Moments moments(Family family, const double* p) noexcept nogil:
    """The mean and variance, from the parameters p. For Student's t, they are the location and the squared scale."""
    cdef double total = p[0] + p[1]
    if family == BETA:
        return Moments(p[0] / total, (p[0] / total) * (p[1] / total) / (total + 1))
    if family == GAMMA:
        return Moments(p[0] / p[1], p[0] / p[1] / p[1])
    p += family == STUDENT_T  # skip the degrees of freedom
    return Moments(p[0], p[1] * p[1])


cdef inline void match_moments(Family family, Moments wanted, double* p) noexcept nogil:
    """The inverse of `moments`. It leaves the degrees of freedom as they are."""
    cdef double total
    if family == BETA:
        total = wanted.mean * (1 - wanted.mean) / wanted.variance - 1
        p[0], p[1] = wanted.mean * total, (1 - wanted.mean) * total
    elif family == GAMMA:
        p[0], p[1] = wanted.mean * (wanted.mean / wanted.variance), wanted.mean / wanted.variance
    else:
        p += family == STUDENT_T  # skip the degrees of freedom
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


cdef inline void add_log_likelihoods(Family family, Member arm, const double* mus, double* out) noexcept nogil:
    """Add the log likelihood of one arm's data at GRID values of mu, with the arm's own value integrated out.

    Terms that depend on neither mu nor the variance are left out.
    """
    cdef double total = arm.variance + arm.second, shape = 1 / arm.variance + 1, odds, gap, constant
    cdef double[GRID] a, b, both
    cdef int n
    if family == BETA:
        for n in range(GRID):
            odds = vexp(mus[n] + arm.offset)
            both[n] = concentration(odds, arm.variance)
            b[n] = both[n] / (1 + odds)
            a[n], b[n] = larger(b[n] * odds, 0.5), larger(b[n], 0.5)
        add_log_rising(a, arm.first, 1, out)
        add_log_rising(b, arm.second, 1, out)
        add_log_rising(both, arm.first + arm.second, -1, out)
    elif family == GAMMA:
        constant = log_rising(shape, arm.first) - arm.first * log(shape)
        for n in range(GRID):
            gap = mus[n] + arm.offset
            out[n] += constant + arm.first * gap - (shape + arm.first) * vlog1p(arm.second * vexp(gap) / shape)
    else:
        constant = vlog(total) / 2
        for n in range(GRID):
            gap = arm.first - arm.offset - mus[n]
            gap *= gap / total
            out[n] -= constant + (gap if family == NORMAL else (arm.df + 1) * vlog1p(gap / arm.df)) / 2


cdef inline void log_posterior(const Group* group, const double* mus, double* out) noexcept nogil:
    """Write mu's log posterior at GRID values. Rates with no success, or no failure, are given half of one."""
    cdef double a = group.shared[0], b = group.shared[1], first = a, second = b
    cdef Member arm
    cdef Py_ssize_t i
    cdef int n
    for n in range(GRID):
        out[n] = 0
    for i in range(group.arms):
        arm = member(group, i)
        add_log_likelihoods(group.family, arm, mus, out)
        first, second = first + arm.first, second + arm.second
    a += larger(0.5 - first, 0)
    if group.family == BETA:
        b += larger(0.5 - second, 0)
        for n in range(GRID):
            out[n] += a * mus[n] - (a + b) * softplus(mus[n])
    elif group.family == GAMMA:
        for n in range(GRID):
            out[n] += a * mus[n] - b * vexp(mus[n])


cdef inline Moments rough_mu(const Group* group) noexcept nogil:
    """Rough moments of mu: the mean of the arms, with each weighted by how much it says about mu."""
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
