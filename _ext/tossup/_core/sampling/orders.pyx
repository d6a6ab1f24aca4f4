"""Draws from the normal-inverse-Gamma model of an order's value or of its log, for the bayesian-testing drop-in.

The variance is drawn from its inverse Gamma, and then the mean from a normal with that variance over the count.
"""

from libc.math cimport INFINITY, sqrt

from tossup._core.sampling.sampler cimport (
    BLOCK, BetaShapes, Stream, betas, gammas, normals, prepare_constant, seed_from,
)
from tossup._core.vecmath cimport vexp


cdef enum:  # the parameters
    DF
    LOC
    VARIANCE  # its estimate
    COUNT
    MOST_VARIANCE
    PARAMETERS


cdef void draw_variances(
    Stream* stream, const BetaShapes* shapes, double squares, double most, double* out, int n
) noexcept nogil:
    """Inverse Gamma draws with the scale `squares`. Any that is over `most` is drawn again."""
    cdef double[BLOCK] precisions
    cdef double fresh, kept
    cdef long long over = 1
    cdef int i
    for i in range(n):
        out[i] = -1  # This marks it as not yet drawn.
    while over:
        gammas(stream, shapes, precisions, n)
        over = 0
        for i in range(n):
            fresh, kept = squares / precisions[i], out[i]
            out[i] = fresh if (kept < 0) | (kept > most) else kept
        for i in range(n):
            over += out[i] > most


def draw(
    bit_generator, const double[::1] parameters not None, bint logs, tuple chance, double[::1] means not None,
    double[::1] variances,
):
    """Write one variant's `means`, and its `variances` unless that is None.

    With `logs` the model is of the values' logs, but the means are still of the values. `chance` is None, or the shapes
    of a Beta that multiplies them.
    """
    cdef Py_ssize_t size = means.shape[0], start = 0
    cdef bint has_chance = chance is not None, keeps_variances = variances is not None
    if parameters.shape[0] != PARAMETERS or keeps_variances and variances.shape[0] != size:
        raise ValueError("the arrays' shapes do not agree")
    cdef double shape = parameters[<int>DF] / 2, loc = parameters[<int>LOC], per_count = 1 / parameters[<int>COUNT]
    cdef double variance = parameters[<int>VARIANCE], most = parameters[<int>MOST_VARIANCE], log_mean
    cdef double a = chance[0] if has_chance else 1, b = chance[1] if has_chance else 1
    if not (0.25 <= shape < INFINITY and 0 <= variance <= most and 0 < a < INFINITY and 0 < b < INFINITY):
        raise ValueError("the posterior is out of range")
    cdef double[BLOCK] spread, noise
    cdef double* out
    cdef BetaShapes precision, first, second
    cdef Stream stream
    cdef int n, i
    seed_from(&stream, bit_generator)
    with nogil:
        prepare_constant(&precision, shape, BLOCK)
        prepare_constant(&first, a, BLOCK)
        prepare_constant(&second, b, BLOCK)
        while start < size:
            n, out = min(BLOCK, size - start), &means[start]
            draw_variances(&stream, &precision, shape * variance, most, spread, n)
            normals(&stream, noise, n)
            for i in range(n):
                out[i] = loc + noise[i] * sqrt(spread[i] * per_count)
            if logs:
                for i in range(n):
                    log_mean = out[i] + spread[i] / 2
                    out[i] = vexp(log_mean) if log_mean < 709 else INFINITY
            if has_chance:
                betas(&stream, &first, &second, noise, n)
                for i in range(n):
                    out[i] *= noise[i]
            if keeps_variances:
                for i in range(n):
                    variances[start + i] = spread[i]
            start += n
