# The continued fraction of DiDonato and Morris (1992) for the lower tail of a Beta(a, b) variable at x:
#
#     P(X < x) = x**a y**b / B(a, b) / (beta[0] + alpha[1] / (beta[1] + alpha[2] / (beta[2] + ...))),  y = 1 - x.
#
# It converges below the mean, and takes the gap a - (a + b) x with its own digits, so nothing cancels when a shape is
# huge. It is written in 1 / a and b x, whose limits give both tails of a Gamma variable too.

from libc.math cimport fabs

from tossup._core.lanes cimport LANES, CacheLine, any_set


cdef enum:
    STRIDE = 4  # steps between tests for convergence
    MOST_STEPS = 200  # three times what the slowest case takes: a Gamma's upper tail near 1, with a shape near 0


cdef struct Fraction:
    CacheLine aligned
    double per_a[LANES]  # 1 / a
    double bx[LANES]  # b x
    double x[LANES]
    double y[LANES]
    double gap[LANES]
    double is_open[LANES]  # 1 for the lanes that are wanted, and have not yet converged
    double value[LANES]  # the tail, over x**a y**b / B(a, b)


cdef inline void converge(Fraction* f, int count) noexcept nogil:
    """Wallis' forward recurrence, rescaled after each stride. A lane keeps the value at which it first settles."""
    cdef double[LANES] top, old_top, bottom, old_bottom, per_odd
    cdef double m = 0, per_a, shared, alpha, beta, per_bottom
    cdef int n
    for n in range(count):
        per_odd[n] = 1 / (1 + f.per_a[n])
        old_top[n], top[n], old_bottom[n], bottom[n], f.value[n] = 0, 1, 1, (f.gap[n] + 1) * per_odd[n], 0
    while m < MOST_STEPS and any_set(f.is_open, count):
        for _ in range(STRIDE):
            m += 1
            for n in range(count):
                per_a = f.per_a[n]
                shared = m * (f.bx[n] - m * f.x[n]) * per_odd[n]
                alpha = 1 + (m - 1) * per_a
                alpha *= (alpha * f.x[n] + f.bx[n] * per_a) * shared * per_odd[n]
                per_odd[n] = 1 / (1 + (2 * m + 1) * per_a)  # a / (a + 2 m + 1)
                beta = m + shared * per_a + (1 + m * per_a) * (f.gap[n] + 1 + m * (1 + f.y[n])) * per_odd[n]
                old_top[n], top[n] = top[n], beta * top[n] + alpha * old_top[n]
                old_bottom[n], bottom[n] = bottom[n], beta * bottom[n] + alpha * old_bottom[n]
        for n in range(count):
            per_bottom = 1 / bottom[n]
            top[n], old_top[n] = top[n] * per_bottom, old_top[n] * per_bottom
            bottom[n], old_bottom[n] = 1, old_bottom[n] * per_bottom
            f.value[n] = top[n] if f.is_open[n] else f.value[n]
            f.is_open[n] = f.is_open[n] if fabs(top[n] * old_bottom[n] - old_top[n]) > 1e-15 * fabs(old_top[n]) else 0
