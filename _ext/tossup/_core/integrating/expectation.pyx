"""The loops behind the expectation of a user's function: many of one distribution's quantiles, and sums over panels.

decision/expectation.py explains the integral. A point is named by its side, 0 for the lower tail and 1 for the upper,
and by t, where that tail's probability is exp(-t). Arrays of points have axes (node, panel), and `panels` has the rows
side, start and width.

The integral needs thousands of quantiles, and each exact one takes an iteration. So each tail is cut into pieces, and
a Chebyshev polynomial is fitted to exact quantiles on each: 224 in all. A piece whose series is not seen to converge
falls back on exact quantiles.
"""

cimport cython
from libc.math cimport INFINITY, M_LN2, M_PI, asinh, cos, fabs, hypot, isfinite, log, nextafter

import numpy as np

from tossup._core.vecmath cimport larger, smaller, vexp


cdef enum:
    PIECES = 7  # of t, which double in length from log(2). Each is so as long as it is far from the singularity at 0
    ORDER = 16  # the terms of a piece's polynomial
    NODES = 9  # of a panel
    RUN = 256  # panels that are worked on together

cdef double SMOOTH = 1e-11  # a polynomial whose last terms are under this share of its range is taken as exact
cdef double LEEWAY = 1e-3  # the share by which a panel may stray from its piece

# The Clenshaw-Curtis rule on [0, 1], and the rows that give the two highest Chebyshev coefficients.
_angles = np.linspace(np.pi, 0, NODES)
_to_chebyshev = np.linalg.inv(np.cos(np.outer(_angles, np.arange(NODES))))
_integrals = np.array([1 / (1.0 - k * k) if k % 2 == 0 else 0 for k in range(NODES)])
cdef double[NODES] nodes = (1 + np.cos(_angles)) / 2, weights = _integrals @ _to_chebyshev
cdef double[NODES] highest = _to_chebyshev[NODES - 1], next_highest = _to_chebyshev[NODES - 2]

EDGES = M_LN2 * 2.0 ** np.arange(PIECES + 1)
_knot_tails = np.exp(-np.outer(EDGES[:PIECES], 1.5 + np.cos(np.pi * (np.arange(ORDER) + 0.5) / ORDER) / 2))

cdef double[ORDER][ORDER] cosines  # from values at the knots to Chebyshev coefficients
cdef double[ORDER][ORDER] powers  # the coefficients of each Chebyshev polynomial


cdef void build_tables() noexcept:
    cdef int k, j
    powers[0][0] = powers[1][1] = 1
    for k in range(ORDER):
        for j in range(ORDER):
            cosines[j][k] = cos(M_PI * k * (j + 0.5) / ORDER) * (2.0 if k else 1.0) / ORDER
            if k > 1:
                powers[k][j] = (2 * powers[k - 1][j - 1] if j else 0) - powers[k - 2][j]


build_tables()


cdef struct Tail:
    # The curve is the log of the distance to the bound; or with none, asinh((x - centre) / width). Either is nearly
    # straight in t.
    double bound, centre, width
    double coefficients[PIECES][ORDER]
    bint is_smooth[PIECES]


cdef inline double spacing(double x) noexcept nogil:
    """About the distance from x to the next float."""
    return larger(2.3e-16 * fabs(x), 5e-324)


cdef void fit_piece(Tail* tail, int piece, const double* x) noexcept nogil:
    """Fit one piece's polynomial to the exact quantiles x at its knots, and see whether it has converged."""
    cdef double[ORDER] curve, series
    cdef double reach, rounding = INFINITY, low = INFINITY, high = -INFINITY
    cdef int j, k
    for j in range(ORDER):
        reach = fabs(x[j] - tail.bound) if isfinite(tail.bound) else hypot(x[j] - tail.centre, tail.width)
        curve[j] = log(reach) if isfinite(tail.bound) else asinh((x[j] - tail.centre) / tail.width)
        rounding = smaller(spacing(x[j]) / reach + spacing(curve[j]), rounding)
        low, high, series[j], tail.coefficients[piece][j] = smaller(low, curve[j]), larger(high, curve[j]), 0, 0
    for j in range(ORDER):
        for k in range(ORDER):
            series[k] += cosines[j][k] * (curve[j] - curve[0])
    for k in range(ORDER):
        for j in range(ORDER):
            tail.coefficients[piece][j] += series[k] * powers[k][j]
    tail.coefficients[piece][0] += curve[0]
    reach = SMOOTH * smaller(high - low, 1) + 4 * rounding
    tail.is_smooth[piece] = fabs(series[ORDER - 1]) < reach and fabs(series[ORDER - 2]) < reach


cdef inline void interpolate(
    const Tail* tail, int piece, const double* starts, const double* widths, double node, Py_ssize_t count, double* out
) noexcept nogil:
    """Write the curve's value at one node of each of `count` panels."""
    cdef double[ORDER] c = tail.coefficients[piece]
    cdef double per_edge = 2 / (M_LN2 * (1 << piece)), u, square, even, odd
    cdef Py_ssize_t n, k
    for n in range(count):
        u = (starts[n] + widths[n] * node) * per_edge - 3
        square, even, odd = u * u, c[ORDER - 2], c[ORDER - 1]
        for k in range(ORDER // 2 - 2, -1, -1):
            even, odd = even * square + c[2 * k], odd * square + c[2 * k + 1]
        out[n] = even + u * odd


@cython.final
cdef class Quantiles:
    """A distribution's quantiles, kept just within its bounds, and interpolated wherever that is exact."""

    cdef Tail[2] tails
    cdef tuple exact
    cdef readonly double least, most

    def __cinit__(self, ppf, isf, double low, double high):
        cdef const double[:, ::1] known
        cdef Tail* tail
        cdef int side, piece
        self.exact, self.least, self.most = (ppf, isf), nextafter(low, high), nextafter(high, low)
        for side in range(2):
            tail, known = &self.tails[side], self.exact[side](_knot_tails)
            if (known.shape[0], known.shape[1]) != (PIECES, ORDER):
                raise ValueError("the arrays' shapes do not agree")
            tail.bound, tail.centre = high if side else low, known[0, ORDER - 1]
            tail.width = fabs(known[1, 0] - tail.centre)
            for piece in range(PIECES):
                fit_piece(tail, piece, &known[piece, 0])

    def at(self, const double[:, ::1] panels not None):
        """The quantiles at the panels' nodes. Each run of panels on one piece is taken together."""
        if panels.shape[0] != 3:
            raise ValueError("the arrays' shapes do not agree")
        cdef double[:, ::1] out = np.empty((NODES, panels.shape[1]))
        cdef Py_ssize_t first = 0, last
        cdef int side, piece, j
        while first < panels.shape[1]:
            side, piece, last = panels[0, first] != 0, piece_of(panels, first), first + 1
            while last < panels.shape[1] and panels[0, last] == side and piece_of(panels, last) == piece:
                last += 1
            if piece < PIECES and self.tails[side].is_smooth[piece]:
                for j in range(NODES):
                    interpolate(
                        &self.tails[side], piece, &panels[1, first], &panels[2, first], nodes[j], last - first,
                        &out[j, first])
                    self.restore(side, last - first, &out[j, first])
            else:
                self.compute(side, panels[:, first:last], out[:, first:last])
            first = last
        return out.base

    cdef void restore(self, int side, Py_ssize_t count, double* out) noexcept:
        """Turn values of the curve into quantiles, in place."""
        cdef double bound = self.tails[side].bound, centre = self.tails[side].centre, width = self.tails[side].width
        cdef double inward = -1 if side else 1, least = self.least, most = self.most, rise
        cdef Py_ssize_t n
        if isfinite(bound):
            for n in range(count):
                out[n] = smaller(larger(bound + inward * vexp(smaller(out[n], 709)), least), most)
            return
        for n in range(count):
            rise = vexp(smaller(larger(out[n], -700), 700))
            out[n] = smaller(larger(centre + width * (rise - 1 / rise) / 2, least), most)

    cdef int compute(self, int side, const double[:, :] panels, double[:, :] out) except -1:
        """Write exact quantiles at the panels' nodes."""
        cdef double[:, ::1] tails = np.empty((NODES, panels.shape[1]))
        cdef Py_ssize_t j, n
        for j in range(NODES):
            for n in range(panels.shape[1]):
                tails[j, n] = vexp(-(panels[1, n] + panels[2, n] * nodes[j]))
        tails = self.exact[side](tails.base)
        out[:, :] = tails  # which checks their shape
        for j in range(NODES):
            for n in range(panels.shape[1]):
                out[j, n] = smaller(self.most, larger(self.least, out[j, n]))
        return 0


cdef inline int piece_of(const double[:, ::1] panels, Py_ssize_t panel) noexcept nogil:
    """The piece that a panel lies on, or PIECES if it lies on none."""
    cdef double start = panels[1, panel], end = start + panels[2, panel], edge = M_LN2
    cdef int piece = 0
    while piece < PIECES and end > (2 + LEEWAY) * edge:
        piece, edge = piece + 1, 2 * edge
    return piece if start >= (1 - LEEWAY) * edge else PIECES


def integrate(const double[:, ::1] values not None, const double[:, ::1] panels not None):
    """Three rows: each panel's integral, that of the function's absolute value, and its roughness.

    The roughness is the size of the two highest Chebyshev terms, which estimates the error.
    """
    cdef Py_ssize_t size = panels.shape[1], first = 0
    cdef double[RUN] total, absolute, high, higher
    cdef double term
    cdef int count, j, n
    if panels.shape[0] != 3 or (values.shape[0], values.shape[1]) != (NODES, size):
        raise ValueError("the arrays' shapes do not agree")
    cdef double[:, ::1] out = np.empty((3, size))
    while first < size:
        count = min(RUN, size - first)
        for n in range(count):
            total[n] = absolute[n] = high[n] = higher[n] = 0
        for j in range(NODES):
            for n in range(count):
                term = values[j, first + n] * vexp(-(panels[1, first + n] + panels[2, first + n] * nodes[j]))
                total[n], absolute[n] = total[n] + weights[j] * term, absolute[n] + weights[j] * fabs(term)
                high[n], higher[n] = high[n] + next_highest[j] * term, higher[n] + highest[j] * term
        for n in range(count):
            out[0, first + n], out[1, first + n] = total[n] * panels[2, first + n], absolute[n] * panels[2, first + n]
            out[2, first + n] = (fabs(high[n]) + fabs(higher[n])) * panels[2, first + n]
        first += count
    return out.base


def add_up(const double[:, ::1] found not None, const double[:, ::1] panels not None, double far):
    """From `integrate`'s rows, the total integral and size, and the size of each side's panels from `far` outwards."""
    cdef Py_ssize_t size = panels.shape[1], n
    cdef double total = 0, absolute = 0, low = 0, high = 0
    if panels.shape[0] != 3 or (found.shape[0], found.shape[1]) != (3, size):
        raise ValueError("the arrays' shapes do not agree")
    for n in range(size):
        total, absolute = total + found[0, n], absolute + found[1, n]
        if panels[1, n] >= far and panels[0, n] == 0:
            low += found[1, n]
        elif panels[1, n] >= far:
            high += found[1, n]
    return total, absolute, low, high
