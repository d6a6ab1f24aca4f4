"""Sums under importance weights.

Weights are stored as logs, which may be far too large or small to exponentiate. So each loop makes a block at a time of
w = exp(log weight - top), where `top` is the largest log weight. The draws come in consecutive groups, such as Markov
chains, and `estimate.pxd` turns the groups' sums into a standard error.
"""

cimport cython
from libc.math cimport isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memset

import numpy as np

from tossup._core.lanes cimport VECTOR, dot, vector_total, whole_vectors
from tossup._core.sampling.estimate cimport Estimate, estimate, groups_of
from tossup._core.vecmath cimport larger, vexp
from tossup._core.workspace cimport CACHE_LINE


cdef enum:
    BLOCK = 256

# Sums about a value that is more standard deviations than this from the mean would cost the variance over a digit.
cdef double FARTHEST_CENTRE = 5


ctypedef fused Value:  # a probability is the mean of booleans, which need not be copied to floats
    double
    unsigned char


cdef struct Moments:
    double mean, error, variance


cdef void exponentiate(const double* logs, int n, double top, double power, double* out) noexcept nogil:
    """Write exp(power * (logs - top)), padded with zeros to whole vectors."""
    cdef int i
    for i in range(n):
        out[i] = vexp(power * (logs[i] - top))
    for i in range(n, whole_vectors(n)):
        out[i] = 0


cdef int check_edges(const Py_ssize_t[::1] edges, Py_ssize_t size) except -1:
    cdef Py_ssize_t i
    for i in range(edges.shape[0]):
        if not (edges[i - 1] if i else 0) <= edges[i] <= size:
            raise ValueError("the groups lie outside the weights")
    if edges.shape[0] < 2:
        raise ValueError("there are no groups")
    return 0


cdef void sum_groups(
    const double[::1] log_weights, const Py_ssize_t[::1] edges, double top, double power, double[:, ::1] out
) noexcept nogil:
    cdef double[BLOCK] w, ones
    cdef double first, second
    cdef Py_ssize_t group, start
    cdef int n
    for n in range(BLOCK):
        ones[n] = 1
    for group in range(out.shape[1]):
        start, first, second = edges[group], 0, 0
        while start < edges[group + 1]:
            n = min(BLOCK, edges[group + 1] - start)
            exponentiate(&log_weights[start], n, top, power, w)
            first, second = first + dot(w, ones, whole_vectors(n)), second + dot(w, w, whole_vectors(n))
            start += n
        out[0, group], out[1, group] = first, second


def weight_sums(
    const double[::1] log_weights not None, const Py_ssize_t[::1] edges not None, double top, double power=1,
):
    """The sums of w and w**2, where w = exp(power * (log_weights - top)), between each two `edges`."""
    check_edges(edges, log_weights.shape[0])
    cdef double[:, ::1] out = np.empty((2, edges.shape[0] - 1))
    with nogil:
        sum_groups(log_weights, edges, top, power, out)
    return out.base


@cython.final
cdef class Scratch:
    """`size` zeros, from the start of a cache line. An array and its view would cost as much as a small sum."""

    def __cinit__(self, Py_ssize_t size):
        self.memory = calloc(size + CACHE_LINE // sizeof(double), sizeof(double)) if size >= 0 else NULL
        if self.memory == NULL:
            raise MemoryError
        self.values = <double*>(<char*>self.memory + (CACHE_LINE - <size_t>self.memory % CACHE_LINE) % CACHE_LINE)

    def __dealloc__(self):
        free(self.memory)


@cython.final
cdef class Weighting:
    """Log weights, or None for equal ones, in the groups between each two `edges`. Those must cover them all."""

    def __cinit__(self, log_weights, edges):
        if edges is None or len(edges) < 2:
            raise ValueError("there are no groups")
        self.log_weights, self.edges, self.is_flat = log_weights, edges, log_weights is None
        self.size = self.edges[self.edges.shape[0] - 1]
        check_edges(self.edges, self.size)
        if self.edges[0] != 0 or self.size == 0 or not self.is_flat and self.log_weights.shape[0] != self.size:
            raise ValueError("the groups do not cover the weights")
        self.group_sums = np.empty((2, self.edges.shape[0] - 1))
        if not self.is_flat:
            self.heaviest = log_weights.argmax()  # or the first NaN
            self.top = self.log_weights[self.heaviest]

    def __reduce__(self):
        return Weighting, (None if self.is_flat else np.asarray(self.log_weights), np.asarray(self.edges))

    cdef void exponentiate(self, Py_ssize_t start, int n, double* out) noexcept nogil:
        """A block of weights, padded with zeros to whole vectors."""
        cdef int i
        if not self.is_flat:
            exponentiate(&self.log_weights[start], n, self.top, 1, out)
            return
        for i in range(whole_vectors(n)):
            out[i] = 1.0 if i < n else 0.0

    cdef void add_up(self) noexcept nogil:
        """Fill in `groups`, unless that is done."""
        cdef Py_ssize_t group
        if self.is_summed:
            return
        if self.is_flat:
            for group in range(self.group_sums.shape[1]):
                self.group_sums[0, group] = self.group_sums[1, group] = self.edges[group + 1] - self.edges[group]
        else:
            sum_groups(self.log_weights, self.edges, self.top, 1, self.group_sums)
        self.groups = groups_of(&self.group_sums[0, 0], &self.group_sums[1, 0], self.group_sums.shape[1])
        self.is_summed = True

    @property
    def sums(self):
        """Those of w and of w**2, with axes (2, group)."""
        self.add_up()
        return self.group_sums.base

    @property
    def total(self):
        self.add_up()
        return self.groups.total

    @property
    def kish(self):
        """Kish's effective sample size."""
        self.add_up()
        return self.groups.total * self.groups.total / self.groups.squares

    def moments(self, values):
        """The mean of floats or booleans, its standard error, and their variance; or None if those are not finite.

        A particle of no weight adds nothing, whatever its value.
        """
        cdef Moments found
        if values.dtype == bool:
            found = moments_of[cython.uchar](self, values.view(np.uint8))
        else:
            found = moments_of[double](self, values)
        return (found.mean, found.error, found.variance) if isfinite(found.error + found.variance) else None


cdef Moments moments_of(Weighting weights, const Value[:] values) except *:
    if values.shape[0] != weights.size:
        raise ValueError("the arrays' shapes do not agree")
    cdef Scratch work = Scratch(3 * weights.group_sums.shape[1])
    cdef double centre = values[weights.heaviest]  # sums about a typical value keep their digits
    cdef Moments found
    with nogil:
        found = moments_about(weights, values, centre, work.values)
        if found.mean * found.mean > FARTHEST_CENTRE * FARTHEST_CENTRE * found.variance:
            centre += found.mean
            found = moments_about(weights, values, centre, work.values)
    found.mean += centre
    return found


cdef struct Sums:
    # Each name spells its product: wdd is the sum of w d**2, where d = values - centre.
    double w, ww, wd, wdd, wwd, wwdd


cdef inline void add_moments(
    Sums* sums, const double* w, const double* values, double centre, int count
) noexcept nogil:
    cdef double[VECTOR] w_sum, ww_sum, wd_sum, wdd_sum, wwd_sum, wwdd_sum
    cdef double weight, d, moment
    cdef int vector, i
    for i in range(VECTOR):
        w_sum[i] = ww_sum[i] = wd_sum[i] = wdd_sum[i] = wwd_sum[i] = wwdd_sum[i] = 0
    for vector in range(count // VECTOR):
        for i in range(VECTOR):
            weight, d = w[vector * VECTOR + i], values[vector * VECTOR + i] - centre
            d = d if weight > 0 else 0
            moment = weight * d
            w_sum[i], ww_sum[i] = w_sum[i] + weight, ww_sum[i] + weight * weight
            wd_sum[i], wdd_sum[i] = wd_sum[i] + moment, wdd_sum[i] + moment * d
            wwd_sum[i], wwdd_sum[i] = wwd_sum[i] + moment * weight, wwdd_sum[i] + moment * moment
    sums.w, sums.ww = sums.w + vector_total(w_sum), sums.ww + vector_total(ww_sum)
    sums.wd, sums.wdd = sums.wd + vector_total(wd_sum), sums.wdd + vector_total(wdd_sum)
    sums.wwd, sums.wwdd = sums.wwd + vector_total(wwd_sum), sums.wwdd + vector_total(wwdd_sum)


cdef Moments moments_about(Weighting weights, const Value[:] values, double centre, double* work) noexcept nogil:
    """`work` takes each group's sums of w, w**2 and w d. The same pass so adds up the weights too."""
    cdef double[BLOCK] w, block
    cdef Sums sums = Sums(0, 0, 0, 0, 0, 0)
    cdef Py_ssize_t stride = values.strides[0] // <Py_ssize_t>sizeof(Value), group, start
    cdef Py_ssize_t groups = weights.group_sums.shape[1]
    cdef int n, i
    memset(block, 0, sizeof(block))
    for group in range(groups):
        start, sums.w, sums.ww, sums.wd = weights.edges[group], 0, 0, 0
        while start < weights.edges[group + 1]:
            n = min(BLOCK, weights.edges[group + 1] - start)
            weights.exponentiate(start, n, w)
            if Value is double:
                read_block(&values[start], stride, n, block)
            elif stride == 1:
                for i in range(n):
                    block[i] = (&values[start])[i]
            else:
                for i in range(n):
                    block[i] = values[start + i]
            add_moments(&sums, w, block, centre, whole_vectors(n))
            start += n
        work[3 * group], work[3 * group + 1], work[3 * group + 2] = sums.w, sums.ww, sums.wd
    if not weights.is_summed:
        for group in range(groups):
            weights.group_sums[0, group], weights.group_sums[1, group] = work[3 * group], work[3 * group + 1]
        weights.groups = groups_of(&weights.group_sums[0, 0], &weights.group_sums[1, 0], groups)
        weights.is_summed = True
    cdef Estimate found = estimate(&weights.groups, work + 2, 3, sums.wwd, sums.wwdd)
    return Moments(found.mean, found.error, larger(0, sums.wdd / weights.groups.total - found.mean * found.mean))
