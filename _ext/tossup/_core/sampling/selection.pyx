"""Weighted quantiles, without a sort.

One pass adds the weights into bins of equal width. Only the few values in the bins that hold the quantiles are then
collected, and quickselect (Hoare, 1961) finishes among those. The bins need not suit the values: if one holds them all,
this is quickselect alone.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint16_t, uint64_t
from libc.stdlib cimport qsort

import numpy as np

from tossup._core.lanes cimport VECTOR, vector_total, whole_vectors
from tossup._core.sampling.estimate cimport estimate
from tossup._core.sampling.sampler cimport mix
from tossup._core.sampling.weights cimport Scratch, Weighting, read_block
from tossup._core.vecmath cimport all_within, larger, smaller


cdef enum:
    BLOCK = 256
    MOST_BINS = 1024  # with their counts, they stay in the fastest cache
    VALUES_PER_BIN = 8  # at least, on average
    SAMPLE = 64  # values, whose range the bins span. The two end bins take what lies outside

cdef double ROUNDING_MARGIN = 1e-12  # 0.07 of 100 must be 7, though the product rounds up.


cdef struct Item:
    double value, weight


cdef struct Bin:
    double weight, count


cdef int by_value(const void* first, const void* second) noexcept nogil:
    return ((<const Item*>first).value > (<const Item*>second).value) - (
        (<const Item*>first).value < (<const Item*>second).value)


cdef void select(
    Item* items, Py_ssize_t size, double passed, const double* targets, double* out, Py_ssize_t wanted
) noexcept nogil:
    """For each rising target, the least value at which the weight, from `passed`, reaches it; or else the largest."""
    cdef double pivot, lower, through
    cdef Py_ssize_t low, high, i, first, last
    while wanted:
        pivot = items[mix(<uint64_t>size) % <uint64_t>size].value
        # Those before `low` are under the pivot, and weigh `lower`. Those from `high` on are over it.
        low, i, high, lower, through = 0, 0, size, 0, 0
        while i < high:
            if items[i].value < pivot:
                lower += items[i].weight
                items[i], items[low] = items[low], items[i]
                i, low = i + 1, low + 1
            elif items[i].value > pivot:
                high -= 1
                items[i], items[high] = items[high], items[i]
            else:
                through += items[i].weight
                i += 1
        first, through = 0, through + lower
        while first < wanted and low > 0 and targets[first] <= passed + lower:
            first += 1
        last = first
        while last < wanted and (high == size or targets[last] <= passed + through):
            out[last] = pivot
            last += 1
        if low < size - high:  # recurring into the smaller side bounds the depth
            select(items, low, passed, targets, out, first)
            items, size, passed = items + high, size - high, passed + through
            targets, out, wanted = targets + last, out + last, wanted - last
        else:
            select(items + high, size - high, passed + through, targets + last, out + last, wanted - last)
            size, wanted = low, first


cdef inline void add_below(
    const double* w, const double* x, double point, int count, double* total, double* squares
) noexcept nogil:
    cdef double[VECTOR] firsts, seconds
    cdef double term
    cdef int vector, i
    for i in range(VECTOR):
        firsts[i] = seconds[i] = 0
    for vector in range(count // VECTOR):
        for i in range(VECTOR):
            term = w[vector * VECTOR + i] * (1.0 if x[vector * VECTOR + i] <= point else 0.0)
            firsts[i], seconds[i] = firsts[i] + term, seconds[i] + term * term
    total[0], squares[0] = total[0] + vector_total(firsts), squares[0] + vector_total(seconds)


@cython.final
cdef class Histogram:
    """The weighted histogram of one value. That must not be NaN, except at a particle of no weight."""

    cdef Weighting weights
    cdef const double* values
    cdef Py_ssize_t stride
    cdef object held
    cdef Scratch room
    cdef uint16_t* places  # each value's bin. The one after the last is for those of no weight, and the next for NaN
    cdef Bin[MOST_BINS + 2] bins
    cdef int count

    def __cinit__(self, Weighting weights not None, const double[:] values not None):
        if values.shape[0] != weights.size or values.strides[0] % sizeof(double):
            raise ValueError("the arrays' shapes do not agree")
        self.weights, self.held, self.values = weights, values, &values[0]
        self.stride = values.strides[0] // <Py_ssize_t>sizeof(double)
        self.room = Scratch(weights.size // 4 + 1)  # Four bin numbers fit in each double.
        self.places = <uint16_t*>self.room.values
        self.count = min(weights.size // VALUES_PER_BIN + 1, MOST_BINS)
        with nogil:
            self.fill()
        if self.bins[self.count + 1].count:
            raise ValueError("a particle has the value NaN")

    cdef void fill(self) noexcept nogil:
        """Choose the bins' range from a sample of the values, and add each value's weight to its bin."""
        cdef double[BLOCK] w, x
        cdef int[BLOCK] found
        cdef double low = INFINITY, high = -INFINITY, value, place, last = self.count - 1
        cdef Py_ssize_t size = self.weights.size, start = 0
        cdef uint16_t* places = self.places
        cdef Bin* bins = self.bins
        cdef int n, i
        for i in range(min(SAMPLE, size)):
            value = self.values[mix(i) % <uint64_t>size * self.stride]
            if -1e300 < value < 1e300:
                low, high = smaller(low, value), larger(high, value)
        low, high = low - (high - low) / 4, high + (high - low) / 4
        cdef double per_width = self.count / (high - low) if high - low > 1e-300 else 0
        while start < size:
            n = min(BLOCK, size - start)
            self.weights.exponentiate(start, n, w)
            read_block(self.values + start * self.stride, self.stride, n, x)
            for i in range(n):
                place = smaller(larger((x[i] - low) * per_width, 0), last) if x[i] == x[i] else last + 2
                found[i] = <int>(place if w[i] > 0 else last + 1)
            for i in range(n):
                places[start + i] = found[i]
            for i in range(n):
                bins[found[i]].weight += w[i]
                bins[found[i]].count += 1
            start += n

    cdef int find(self, Item* wanted, Py_ssize_t size, double* out) except -1:
        """Each wanted item has a fraction as its value, and as its weight the place in `out` for that quantile."""
        cdef Py_ssize_t[MOST_BINS + 2] ends  # of each wanted bin's items so far, or -1
        cdef double[MOST_BINS] passed
        cdef Py_ssize_t collected = 0, first = 0, k
        cdef double total = 0
        cdef int b, last = 0
        for b in range(self.count):
            passed[b], ends[b] = total, -1
            if self.bins[b].count:
                last = b
            total += self.bins[b].weight
        ends[self.count] = ends[self.count + 1] = -1
        qsort(wanted, size, sizeof(Item), by_value)
        cdef Scratch scratch = Scratch(3 * size)
        cdef double* targets = scratch.values
        cdef double* found = targets + size
        cdef double* target_bins = found + size
        b = 0
        for k in range(size):
            targets[k] = wanted[k].value * (1 - ROUNDING_MARGIN) * total if wanted[k].value < 1 else INFINITY
            while b < last and (self.bins[b].count == 0 or passed[b] + self.bins[b].weight < targets[k]):
                b += 1
            target_bins[k] = b
            if ends[b] < 0:
                ends[b], collected = collected, collected + <Py_ssize_t>self.bins[b].count
        cdef Scratch room = Scratch(2 * collected)
        cdef Item* items = <Item*>room.values
        with nogil:
            self.collect(ends, items)
            for k in range(1, size + 1):
                if k == size or target_bins[k] != target_bins[first]:
                    b = <int>target_bins[first]
                    collected = <Py_ssize_t>self.bins[b].count
                    select(items + ends[b] - collected, collected, passed[b], targets + first, found + first, k - first)
                    first = k
        for k in range(size):
            out[<Py_ssize_t>wanted[k].weight] = found[k]
        return 0

    def quantiles(self, const double[::1] q not None, bint with_errors):
        """The least values with at least these fractions of the weight at or below them, as a row.

        A second row may have the CDF's standard error at each, carried back through it (Woodruff, 1952).
        """
        cdef Py_ssize_t size = q.shape[0], k
        cdef double[:, ::1] out = np.empty((1 + with_errors, size))
        cdef Scratch scratch = Scratch(6 * size)
        cdef Item* wanted = <Item*>scratch.values
        cdef double* ends = scratch.values + 4 * size
        if size == 0:
            return out.base
        if not all_within(&q[0], size, 0, 1):
            raise ValueError("the fractions must be from 0 to 1")
        for k in range(size):
            wanted[k] = Item(q[k], k)
        self.find(wanted, size, &out[0, 0])
        if not with_errors:
            return out.base
        self.find_errors(&out[0, 0], size, &out[1, 0])
        for k in range(size):
            wanted[k], wanted[size + k] = Item(q[k] - out[1, k], k), Item(q[k] + out[1, k], size + k)
        self.find(wanted, 2 * size, ends)
        for k in range(size):
            out[1, k] = (ends[size + k] - ends[k]) / 2 if ends[size + k] != ends[k] else 0
        return out.base

    cdef void collect(self, Py_ssize_t* ends, Item* items) noexcept nogil:
        """Copy the values of the wanted bins into `items`, bin by bin."""
        cdef const uint16_t* places = self.places
        cdef double[VECTOR] weight
        cdef Py_ssize_t i
        for i in range(self.weights.size):
            if ends[places[i]] >= 0:
                self.weights.exponentiate(i, 1, weight)
                items[ends[places[i]]] = Item(self.values[i * self.stride], weight[0])
                ends[places[i]] += 1

    cdef int find_errors(self, const double* points, Py_ssize_t size, double* out) except -1:
        """The standard error of the share of the weight that is at or below each point."""
        cdef Weighting weights = self.weights
        cdef Py_ssize_t groups = weights.group_sums.shape[1], group, start, k
        cdef Scratch scratch = Scratch(size * (groups + 1))
        cdef double* squares = scratch.values
        cdef double* sums = squares + size  # with axes (point, group)
        cdef double[BLOCK] w, x
        cdef int n, i
        with nogil:
            weights.add_up()
            for group in range(groups):
                start = weights.edges[group]
                while start < weights.edges[group + 1]:
                    n = min(BLOCK, weights.edges[group + 1] - start)
                    weights.exponentiate(start, n, w)
                    read_block(self.values + start * self.stride, self.stride, n, x)
                    for i in range(n, whole_vectors(n)):
                        x[i] = 0
                    for k in range(size):
                        add_below(w, x, points[k], whole_vectors(n), &sums[k * groups + group], &squares[k])
                    start += n
            for k in range(size):
                out[k] = estimate(&weights.groups, &sums[k * groups], 1, squares[k], squares[k]).error
        return 0
