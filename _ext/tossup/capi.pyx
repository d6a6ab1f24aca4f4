"""The functions that other Cython code may call. They are declared and documented in capi.pxd."""

from libc.math cimport isfinite, sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc

from tossup._core.family cimport BETA, NORMAL
from tossup._core.integrating.integrator cimport Sweep, close_sweep, load_arm, open_sweep
from tossup._core.integrating.race cimport race
from tossup._core.integrating.pearson cimport MAX_SHAPE, MIN_SHAPE
from tossup._core.sampling.sampler cimport Stream, seed_words
from tossup._core.serving.choice cimport find_shares
from tossup._core.serving.thompson cimport (
    POSTERIOR_DOUBLES, Posteriors, choose, posteriors_in, prepare_shapes, set_centre,
)

cdef enum:
    INVALID = -1
    NO_MEMORY = -2


cdef inline bint is_valid(const double* a, const double* b, Py_ssize_t arms) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(arms):
        if not (MIN_SHAPE <= a[i] <= MAX_SHAPE and MIN_SHAPE <= b[i] <= MAX_SHAPE):
            return False
    return arms > 0


cdef int rank(const double* a, const double* b, Py_ssize_t arms, double* prob, double* loss) noexcept nogil:
    cdef Sweep sweep
    cdef double[2] shapes
    cdef Py_ssize_t i
    if not is_valid(a, b, arms):
        return INVALID
    if not open_sweep(&sweep, arms):
        return NO_MEMORY
    for i in range(arms):
        shapes[0], shapes[1] = a[i], b[i]
        load_arm(&sweep.arms[i], BETA, shapes, 1, False)
    cdef bint answered = race(&sweep, prob, loss)
    close_sweep(&sweep)
    return 0 if answered else INVALID


cdef int prob_best(const double* a, const double* b, Py_ssize_t arms, double* out) noexcept nogil:
    return rank(a, b, arms, out, NULL)


cdef int expected_loss(const double* a, const double* b, Py_ssize_t arms, double* out) noexcept nogil:
    return rank(a, b, arms, NULL, out)


cdef void* new_stream(uint64_t seed) noexcept nogil:
    cdef Stream* stream = <Stream*>malloc(sizeof(Stream))
    cdef uint64_t[4] key = [seed, 0, 0, 0]
    if stream != NULL:
        seed_words(stream, key, seed)
    return stream


cdef void free_stream(void* stream) noexcept nogil:
    free(stream)


cdef Py_ssize_t thompson_choice(void* stream, const double* a, const double* b, Py_ssize_t arms) noexcept nogil:
    cdef Py_ssize_t i
    if stream == NULL or not is_valid(a, b, arms):
        return INVALID
    cdef double* storage = <double*>malloc(arms * POSTERIOR_DOUBLES * sizeof(double))
    if storage == NULL:
        return NO_MEMORY
    cdef Posteriors posteriors = posteriors_in(storage, BETA, arms)
    for i in range(arms):
        posteriors.shape[i], posteriors.shape[arms + i] = a[i], b[i]
    prepare_shapes(&posteriors)
    i = choose(<Stream*>stream, &posteriors)
    free(storage)
    return i


cdef Py_ssize_t linear_choice(
    void* stream, const double* means, const double* covariances, const double* x, Py_ssize_t arms, Py_ssize_t size,
    double* shares,
) noexcept nogil:
    cdef Py_ssize_t status = 0, arm, i, j
    cdef double mean, variance
    if stream == NULL or arms < 1 or size < 1:
        return INVALID
    cdef double* storage = <double*>malloc(arms * POSTERIOR_DOUBLES * sizeof(double))
    if storage == NULL:
        return NO_MEMORY
    cdef Posteriors posteriors = posteriors_in(storage, NORMAL, arms)
    for arm in range(arms):
        mean = variance = 0
        for i in range(size):
            mean += means[arm * size + i] * x[i]
            for j in range(size):
                variance += x[i] * covariances[(arm * size + i) * size + j] * x[j]
        set_centre(&posteriors, arm, mean, sqrt(variance))
        status = status if isfinite(mean + variance) and variance >= 0 else INVALID
    if status == 0 and shares != NULL:
        status = find_shares(&posteriors, 0, shares)
    status = status or choose(<Stream*>stream, &posteriors)
    free(storage)
    return status
