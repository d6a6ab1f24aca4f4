# A linear bandit is fitted in standardised features: each has mean 0 and variance 1 over all the arms' trials. So the
# features' units and origins do not matter, and one prior can serve every slope.

from libc.math cimport sqrt

from tossup._core.serving.moments cimport origin_at
from tossup._core.serving.regression cimport Shape


cdef struct Scaling:
    # Entry 0 of each vector is for the constant, which stays 1.
    double* centre
    double* per_scale  # 1 over the standard deviation, or 0 for a feature that has not varied
    bint has_constants  # whether there is such a feature


cdef inline void standardise(const Scaling* scaling, const double* x, Shape shape, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(shape.pitch):
        out[i] = (x[i] - scaling.centre[i]) * scaling.per_scale[i]


cdef inline bint varies_a_constant(const Scaling* scaling, const double* x, Shape shape) noexcept nogil:
    """Whether x has a new value of a feature that had only one."""
    cdef Py_ssize_t changes = 0, i
    if not scaling.has_constants:
        return False
    for i in range(shape.pitch):
        changes += (scaling.per_scale[i] == 0) & (x[i] != scaling.centre[i])
    return changes > 0


cdef inline void centre_from_origin(
    const Scaling* scaling, const double* moments, Shape shape, double* out
) noexcept nogil:
    """The centre, measured from the origin of these moments."""
    cdef Py_ssize_t i
    for i in range(shape.pitch):
        out[i] = scaling.centre[i] - moments[origin_at(shape) + i]
    out[0] = 0


cdef inline void standardise_sums(
    const Scaling* scaling, const double* moments, const double* centre, double share, Shape shape, double* out
) noexcept nogil:
    """That share of the moments' sum of u u', as a whole matrix. `centre` is from `centre_from_origin`."""
    cdef Py_ssize_t pitch = shape.pitch, i, j
    cdef const double* sums = moments + pitch
    cdef const double* per_scale = scaling.per_scale
    cdef double centred_sum
    for i in range(shape.size):
        centred_sum = sums[i] - sums[0] * centre[i]
        for j in range(i, pitch):
            out[i * pitch + j] = share * per_scale[i] * per_scale[j] * (
                (sums[i * pitch + j] - centre[i] * sums[j]) - centred_sum * centre[j])
        for j in range(i):
            out[i * pitch + j] = out[j * pitch + i]


cdef inline void find_scaling(Scaling* scaling, const double* moments, Shape shape) noexcept nogil:
    """From the moments of all the arms together."""
    cdef const double* sums = moments + shape.pitch
    cdef double trials = sums[0] if sums[0] > 1e-100 else 1e-100, mean, square, variance, rounding
    cdef Py_ssize_t i
    scaling.centre[0], scaling.per_scale[0], scaling.has_constants = 0, 1, False
    for i in range(1, shape.size):
        mean, square = sums[i] / trials, sums[i * shape.pitch + i] / trials
        variance = square - mean * mean
        scaling.centre[i] = moments[origin_at(shape) + i] + mean
        rounding = 1e-11 * square + 1e-28 * scaling.centre[i] ** 2 + 1e-200  # the variance that a constant may show
        if variance > rounding:
            scaling.per_scale[i] = 1 / sqrt(variance)
        else:
            scaling.per_scale[i], scaling.has_constants = 0, True


cdef inline void find_correlations(
    const Scaling* scaling, const double* moments, Shape shape, double* work, double* out
) noexcept nogil:
    """They are drawn towards 0 while trials are few. The constant's row and column are 0. `work` holds a vector."""
    cdef Py_ssize_t pitch = shape.pitch, i
    centre_from_origin(scaling, moments, shape, work)
    standardise_sums(scaling, moments, work, 1 / (moments[pitch] + shape.size), shape, out)
    for i in range(shape.size):
        out[i * pitch + i] = 1 + 1e-9  # so that the matrix has an inverse even if features are collinear
        out[i] = out[i * pitch] = 0
