# The chance that one Beta variable beats another, and the loss, as a series whose terms are all positive.
#
# Let X be Beta(a, b) and Y be Beta(c, d), and see their shapes as a table with two rows. With
#
#     h = B(a + c, b + d) / (B(a, b) B(c, d)),
#
# raising c by 1 lowers P(X > Y) by h / c, and raising b by 1 lowers it by h / b (Cook, 2005). Either multiplies h by
# its row's total times its column's, over itself times the table's. The chance falls to 0 as they rise, so it is the
# sum of those steps, and the smaller of the two is the quicker one to raise. The shapes need not be whole. Then
#
#     E[(X - Y)+] = (E[X] - E[Y]) P(X > Y) + h (1 / (a + b) + 1 / (c + d)).

from libc.math cimport NAN, fabs, sqrt

from tossup._core.integrating.integrator cimport SMALL_CHANCE
from tossup._core.integrating.pearson cimport MAX_SHAPE, MIN_SHAPE
from tossup._core.lanes cimport LANES, VECTOR, CacheLine, any_set
from tossup._core.models.special cimport add_stirling_errors
from tossup._core.vecmath cimport NORMAL_PEAK, log_less_tangent, larger, smaller, vexp


cdef extern from *:
    # What is left out is under both of these: an absolute error, and a share of the sum.
    const double SERIES_ERROR "1e-13"
    const double SERIES_SHARE "1e-7"
    # Within 4.5 deviations, a chance keeps its digits as 1 less the other's.
    const double CENTRAL_HALF_DEVIANCE "10"


cdef enum:
    ROUND = 4  # groups of four terms, between tests for convergence
    MOST_ROUNDS = 250  # by when the sweep would have finished


cdef struct Table:
    # The shapes of X ~ Beta(a, b) and Y ~ Beta(c, d), with a pair in each lane.
    CacheLine aligned
    double a[LANES]
    double b[LANES]
    double c[LANES]
    double d[LANES]
    double h[LANES]
    double half_deviance[LANES]  # of the table from independence
    double is_open[LANES]  # the lanes that are wanted


cdef inline void add_deviances(
    Table* t, const double* cell, const double* row, const double* column, const double* excess, double sign, int count
) noexcept nogil:
    """Add one cell's part of half the deviance. The cell exceeds its expected count by sign * excess."""
    cdef double per_cell, expected
    cdef int n
    for n in range(count):
        per_cell = 1 / cell[n]
        expected = row[n] * column[n]
        t.half_deviance[n] -= cell[n] * log_less_tangent(expected * per_cell, -sign * excess[n] * per_cell)


cdef inline void weigh_table(Table* t, int count) noexcept nogil:
    """Find h in Loader's (2000) form, so that large counts lose nothing."""
    cdef double[LANES] first, second, successes, failures, total, first_share, second_share, excess, errors
    cdef int n
    for n in range(count):
        first[n], second[n] = t.a[n] + t.b[n], t.c[n] + t.d[n]
        successes[n], failures[n], total[n] = t.a[n] + t.c[n], t.b[n] + t.d[n], first[n] + second[n]
        first_share[n], second_share[n] = first[n] * (1 / total[n]), second[n] * (1 / total[n])
        excess[n] = (t.a[n] * t.d[n] - t.b[n] * t.c[n]) * (1 / total[n])
        t.half_deviance[n] = errors[n] = 0
    add_deviances(t, t.a, first_share, successes, excess, 1, count)
    add_deviances(t, t.b, first_share, failures, excess, -1, count)
    add_deviances(t, t.c, second_share, successes, excess, -1, count)
    add_deviances(t, t.d, second_share, failures, excess, 1, count)
    add_stirling_errors(first, 1, errors, count)
    add_stirling_errors(second, 1, errors, count)
    add_stirling_errors(successes, 1, errors, count)
    add_stirling_errors(failures, 1, errors, count)
    add_stirling_errors(t.a, -1, errors, count)
    add_stirling_errors(t.b, -1, errors, count)
    add_stirling_errors(t.c, -1, errors, count)
    add_stirling_errors(t.d, -1, errors, count)
    add_stirling_errors(total, -1, errors, count)
    for n in range(count):
        t.h[n] = NORMAL_PEAK * vexp(errors[n] - t.half_deviance[n]) * sqrt(
            (t.a[n] * t.b[n]) * (t.c[n] * t.d[n]) * total[n] / ((first[n] * second[n]) * (successes[n] * failures[n])))


cdef inline void add_terms(const Table* t, const double* is_second, int start, double* sums) noexcept nogil:
    """Sum the series for one vector of lanes: P(X > Y), or where `is_second`, P(Y > X).

    The sum is NaN if the series is too long. `low` is the cell that is raised, `high` is the one diagonally opposite,
    and `left` and `right` are the other two.
    """
    cdef double[VECTOR] low, high, left, right, h, total, ratio, is_open
    cdef double row, column, size, lowest, top, bottom, part, rest
    cdef int n, i, k
    for i in range(VECTOR):
        n = start + i
        low[i], high[i] = t.a[n] if is_second[n] else t.b[n], t.d[n] if is_second[n] else t.c[n]
        left[i], right[i] = t.b[n] if is_second[n] else t.a[n], t.c[n] if is_second[n] else t.d[n]
        is_open[i], total[i] = t.is_open[n], 0
        h[i] = t.h[n] if t.is_open[n] else 0
    for _ in range(MOST_ROUNDS):
        if not any_set(is_open, VECTOR):
            break
        for _ in range(ROUND):
            for i in range(VECTOR):  # four terms over a common denominator, which take one division
                lowest, high[i] = smaller(low[i], high[i]), larger(low[i], high[i])
                row, column = lowest + left[i], lowest + right[i]
                size, top, bottom, part = row + (high[i] + right[i]), 1, 1, 0
                for k in range(4):
                    part = (part * (lowest + k) + top) * (size + k)
                    top, bottom = top * ((row + k) * (column + k)), bottom * ((lowest + k) * (size + k))
                bottom = 1 / bottom
                ratio[i] = top * bottom
                total[i] += h[i] * (part * bottom)
                h[i] *= ratio[i]
                low[i] = lowest + 4
        for i in range(VECTOR):  # the rest, as a geometric series
            rest = smaller(SERIES_ERROR, SERIES_SHARE * total[i]) * (1 - ratio[i]) * smaller(low[i], high[i])
            is_open[i] = is_open[i] if (4 * h[i] > rest) & (h[i] > 0) else 0
            h[i] = h[i] if is_open[i] else 0
    for i in range(VECTOR):
        sums[start + i] = NAN if is_open[i] else total[i]


cdef inline void race_by_series(Table* t, double* below, double* above, double* overshoot, int count) noexcept nogil:
    """P(Y < X), P(Y > X), and the leader's loss, in the open lanes. The chances are NaN where there is no answer.

    The series is for the arm that trails, whose chance so has relative accuracy. At an uneven split, terms fall by the
    larger arm's share of the trials if its cell is raised, so a close race takes the series of the other arm instead.
    """
    cdef double[LANES] is_second, is_complement, sums
    cdef double a, b, c, d, first_pace, second_pace, lead, trailing, least, loss
    cdef int n
    weigh_table(t, count)
    for n in range(count):
        a, b, c, d = t.a[n], t.b[n], t.c[n], t.d[n]
        # The share of the table that is outside the raised cell's longer line sets how fast the terms fall.
        first_pace, second_pace = larger(b, c) + smaller(a, d), larger(a, d) + smaller(b, c)
        is_second[n] = 1.0 if a * d > b * c else 0.0
        lead = first_pace - 2 * second_pace if is_second[n] else second_pace - 2 * first_pace
        is_complement[n] = 1.0 if (lead > 0) & (t.half_deviance[n] < CENTRAL_HALF_DEVIANCE) else 0.0
        is_second[n] = fabs(is_second[n] - is_complement[n])
        least = smaller(smaller(a, b), smaller(c, d))
        t.is_open[n] = t.is_open[n] if (least >= MIN_SHAPE) & (larger(larger(a, b), larger(c, d)) <= MAX_SHAPE) else 0
    for n in range(count // VECTOR):
        add_terms(t, is_second, n * VECTOR, sums)
    for n in range(count):
        a, b, c, d = t.a[n], t.b[n], t.c[n], t.d[n]
        trailing = 1 - sums[n] if is_complement[n] else sums[n]
        sums[n] = sums[n] if (t.is_open[n] != 0) & (1 - sums[n] > SMALL_CHANCE) else NAN
        below[n], above[n] = 1 - sums[n] if is_second[n] else sums[n], sums[n] if is_second[n] else 1 - sums[n]
        loss = t.h[n] * ((a + b) + (c + d)) - fabs(a * d - b * c) * trailing
        overshoot[n] = larger(loss, 0) / ((a + b) * (c + d))
