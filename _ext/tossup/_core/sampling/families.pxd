# A block of draws from any family that has fixed parameters.

from libc.float cimport DBL_MAX
from libc.math cimport fabs

from tossup._core.family cimport (
    BERNOULLI, BETA, BETA_BINOMIAL, BINOMIAL, CHI_SQUARE, EXPONENTIAL, GAMMA, HALF_CAUCHY, HALF_NORMAL, LOG_NORMAL,
    NEGATIVE_BINOMIAL, NORMAL, POISSON, SCALED_GAMMA, STUDENT_T, UNIFORM, Family,
)
from tossup._core.models.special cimport exponential
from tossup._core.sampling.counts cimport binomials, poissons
from tossup._core.sampling.sampler cimport (
    BLOCK, BetaShapes, Stream, betas, gammas, normals, prepare, student_ts, uniforms,
)
from tossup._core.vecmath cimport sincos_quarter_turns, smaller, vlog


cdef struct Parameters:
    # Those that are Gamma shapes have the sampler's constants beside them.
    BetaShapes each[3]


cdef inline (double, double) range_of(Family family, int parameter) noexcept nogil:
    """The values that the sampler takes."""
    cdef double least_shape = 1e-320, most_shape = 1e300, most_trials = 2.0 ** 53
    cdef bint is_location = parameter == 1 if family == STUDENT_T else parameter == 0 and family in (NORMAL, LOG_NORMAL)
    if family == UNIFORM or is_location:
        return -DBL_MAX, DBL_MAX
    if family in (BINOMIAL, BETA_BINOMIAL) and parameter == 0:
        return 0, most_trials
    if family in (BINOMIAL, BERNOULLI):
        return 0, 1
    if family == NEGATIVE_BINOMIAL:  # so that a count is far within an integer's range
        return (1e-6, 1.0) if parameter else (least_shape, 1e9)
    if family in (SCALED_GAMMA, NORMAL, LOG_NORMAL, POISSON):
        return 0, most_shape
    return least_shape, most_shape


cdef inline void prepare_parameter(Parameters* p, Family family, int parameter, int n) noexcept nogil:
    """Derive the sampler's constants for a parameter that has new values, if it is the shape of a Gamma."""
    cdef BetaShapes* shapes = &p.each[parameter]
    cdef int i
    if parameter == 0 and family in (STUDENT_T, CHI_SQUARE):
        for i in range(n):
            shapes.shape[i] /= 2
    if family == BETA or family == BETA_BINOMIAL and parameter > 0 or parameter == 0 and family in (
        GAMMA, SCALED_GAMMA, CHI_SQUARE, STUDENT_T, NEGATIVE_BINOMIAL
    ):
        prepare(shapes, n)


cdef inline void draw_counts(Stream* stream, Family family, const Parameters* p, double* out, int n) noexcept nogil:
    cdef const double* first = p.each[0].shape
    cdef double[BLOCK] mixing
    cdef int i
    if family == POISSON:
        poissons(stream, first, out, n)
    elif family == BINOMIAL:
        binomials(stream, first, p.each[1].shape, out, n)
    elif family == BETA_BINOMIAL:
        betas(stream, &p.each[1], &p.each[2], mixing, n)
        binomials(stream, first, mixing, out, n)
    else:  # A negative binomial is a Poisson whose mean is a Gamma variable.
        gammas(stream, &p.each[0], mixing, n)
        for i in range(n):
            mixing[i] *= (1 - p.each[1].shape[i]) / p.each[1].shape[i]
        poissons(stream, mixing, out, n)


cdef inline void draw_from_uniforms(
    Stream* stream, Family family, const Parameters* p, double* out, int n
) noexcept nogil:
    cdef const double* first = p.each[0].shape
    cdef double[BLOCK] u
    cdef double sine, cosine
    cdef int i
    uniforms(stream, u, n)
    if family == UNIFORM:
        for i in range(n):
            out[i] = smaller(first[i] + u[i] * (p.each[1].shape[i] - first[i]), p.each[1].shape[i])
    elif family == EXPONENTIAL:
        for i in range(n):
            out[i] = -vlog(u[i]) / first[i]
    elif family == BERNOULLI:
        for i in range(n):
            out[i] = 1.0 if u[i] < first[i] else 0.0
    else:  # A half Cauchy is the tangent of a uniform angle.
        for i in range(n):
            sincos_quarter_turns(smaller(u[i], 1 - u[i]), &sine, &cosine)
            out[i] = first[i] * ((sine if u[i] < 0.5 else cosine) / (cosine if u[i] < 0.5 else sine))


cdef inline void draw_block(Stream* stream, Family family, const Parameters* p, double* out, int n) noexcept nogil:
    """Write exactly n draws, where the sampler's own functions may write a whole block."""
    cdef const double* first = p.each[0].shape
    cdef const double* second = p.each[1].shape
    cdef double[BLOCK] draws
    cdef int i
    if family == BETA:
        betas(stream, &p.each[0], &p.each[1], out, n)
    elif family in (POISSON, BINOMIAL, BETA_BINOMIAL, NEGATIVE_BINOMIAL):
        draw_counts(stream, family, p, out, n)
    elif family in (UNIFORM, EXPONENTIAL, BERNOULLI, HALF_CAUCHY):
        draw_from_uniforms(stream, family, p, out, n)
    elif family == STUDENT_T:
        student_ts(stream, &p.each[0], draws, n)
        for i in range(n):
            out[i] = second[i] + p.each[2].shape[i] * draws[i]
    elif family in (GAMMA, SCALED_GAMMA, CHI_SQUARE):
        gammas(stream, &p.each[0], draws, n)
        for i in range(n):
            out[i] = draws[i] / second[i] if family == GAMMA else draws[i] * (2 if family == CHI_SQUARE else second[i])
    else:
        normals(stream, draws, n)
        for i in range(n):
            out[i] = first[i] * fabs(draws[i]) if family == HALF_NORMAL else first[i] + second[i] * draws[i]
        if family == LOG_NORMAL:
            for i in range(n):
                out[i] = exponential(out[i])
