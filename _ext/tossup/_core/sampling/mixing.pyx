"""How well Markov chains have mixed, by the measures of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Each chain is split in half, so that a chain that drifts disagrees with itself. `within` is the mean of the halves'
variances, `between` is the variance of their means, and `pooled` estimates the posterior's variance from both.
R-hat is sqrt(pooled / within), which falls to 1 as the halves come to agree. The autocorrelation time is the number
of draws that are worth one independent draw, and the effective sample size (ESS) is the number of draws over that.
"""

from libc.math cimport INFINITY, log10, sqrt

import numpy as np

from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger, smaller


cdef double split_and_centre(const double[:, :] trace, double[:, ::1] halves, double[::1] means) noexcept nogil:
    """Make each half chain a column, less its mean, and return the variance of those means."""
    cdef Py_ssize_t draws = halves.shape[0], count = halves.shape[1], skip = trace.shape[1] - draws, i, j
    cdef double origin = trace[0, 0], centre = 0, squares = 0
    for j in range(trace.shape[0]):
        for i in range(draws):
            halves[i, 2 * j], halves[i, 2 * j + 1] = trace[j, i] - origin, trace[j, skip + i] - origin
    means[:] = 0
    for i in range(draws):
        for j in range(count):
            means[j] += halves[i, j]
    for j in range(count):
        means[j] /= draws
        centre += means[j] / count
    for i in range(draws):
        for j in range(count):
            halves[i, j] -= means[j]
    for j in range(count):
        squares += (means[j] - centre) ** 2
    return squares / (count - 1)


cdef double autocorrelation_time(const double[:, ::1] halves, double within, double pooled) noexcept nogil:
    """Sum the autocorrelations in pairs, while those stay positive and falling (Geyer, 1992)."""
    cdef Py_ssize_t count = halves.shape[1], size = halves.shape[0] * count, lag
    cdef double total = -1, pair = 1, least = INFINITY, covariance
    for lag in range(1, halves.shape[0]):
        covariance = dot(&halves[0, 0], &halves[lag, 0], size - lag * count) / size
        pair += 1 - (within - covariance) / pooled
        if lag % 2:
            least, pair = smaller(least, pair), 0
            if least <= 0:
                break
            total += 2 * least
    return larger(total, 1 / log10(<double>size))  # As in Stan, this caps the ESS of antithetic chains.


def split_r_hat_and_ess(const double[:, :, :] traces not None):
    """Split R-hat and the effective sample size of each quantity, given axes (quantity, chain, draw).

    The result has a row for each measure. A quantity that is constant, or not finite, counts as perfectly mixed.
    """
    cdef Py_ssize_t chains = traces.shape[1], draws = traces.shape[2] // 2, k
    cdef double between, within, pooled
    if chains < 1 or draws < 2:
        raise ValueError("it takes a chain of four draws")
    cdef double[:, ::1] halves = np.empty((draws, 2 * chains)), out = np.empty((2, traces.shape[0]))
    cdef double[::1] means = np.empty(2 * chains)
    with nogil:
        for k in range(traces.shape[0]):
            between = split_and_centre(traces[k], halves, means)
            within = dot(&halves[0, 0], &halves[0, 0], 2 * chains * draws) / (2 * chains * (draws - 1))
            pooled = within * (1 - 1.0 / draws) + between
            out[0, k], out[1, k] = 1, chains * traces.shape[2]
            if 0 < pooled < INFINITY:
                out[0, k] = sqrt(pooled / within)
                out[1, k] = 2 * chains * draws / autocorrelation_time(halves, within, pooled)
    return out.base
