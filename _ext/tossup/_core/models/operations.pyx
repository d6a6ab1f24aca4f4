"""The tape's elementwise operations. Each is one flat loop, over entries and particles alike.

A new operation needs a member of `Op` in its group (and in the stub), a loop here, and a derivative in
`inference.tracing.gradient`. `inference.tracing.ufuncs` then gives it NumPy's or SciPy's name.
"""

from libc.math cimport M_SQRT2, atan, cos, fabs, floor, rint, sin, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from tossup._core.family cimport BETA, GAMMA, Family
from tossup._core.lanes cimport LANES, pad, whole_vectors
from tossup._core.models cimport incomplete, special
from tossup._core.models.tails cimport clip, normal_cdf
from tossup._core.sampling.sampler cimport (
    BLOCK, BetaShapes, binomial, boosted_gammas, log_boosts, normals, prepare, seed_words, uniforms,
)
from tossup._core.vecmath cimport refined_score, rough_score, vlog


cdef int operand_count(Op op) noexcept nogil:
    if op == UNIFORM or op == NORMAL or op == LOAD or op == LOOP:
        return 0
    if ADD <= op < WHERE or op == BINOMIAL or op == DOT:
        return 2
    return 3 if WHERE <= op < UNIFORM else 1


cdef void gamma_function(Op op, const double* a, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if op == GAMMALN:
        for i in range(n):
            out[i] = special.log_gamma(a[i])
    elif op == DIGAMMA:
        for i in range(n):
            out[i] = special.digamma(a[i])
    else:
        for i in range(n):
            out[i] = special.trigamma(a[i])
    for i in range(n):
        if a[i] <= 0:
            out[i] = special.reflected(op - GAMMALN, a[i])


cdef void unary(Op op, const double* a, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if op == COPY:
        memcpy(out, a, n * sizeof(double))
    elif op == ABSOLUTE:
        for i in range(n):
            out[i] = fabs(a[i])
    elif op == SQRT:
        for i in range(n):
            out[i] = sqrt(a[i])
    elif op == EXP:
        for i in range(n):
            out[i] = special.exponential(a[i])
    elif op == EXPM1:
        for i in range(n):
            out[i] = special.exp_minus_one(a[i])
    elif op == LOG:
        for i in range(n):
            out[i] = special.logarithm(a[i])
    elif op == LOG1P:
        for i in range(n):
            out[i] = special.log_one_plus(a[i])
    elif op == EXPIT:
        for i in range(n):
            out[i] = special.expit(a[i])
    elif op == SOFTPLUS:
        for i in range(n):
            out[i] = special.softplus(a[i])
    elif op == FLOOR:
        for i in range(n):
            out[i] = floor(a[i])
    elif op == RINT:
        for i in range(n):
            out[i] = rint(a[i])
    elif op == SIN:
        for i in range(n):
            out[i] = sin(a[i])
    elif op == COS:
        for i in range(n):
            out[i] = cos(a[i])
    elif op == ARCTAN:
        for i in range(n):
            out[i] = atan(a[i])
    elif op == ERFC:
        for i in range(n):
            out[i] = 2 * normal_cdf(-M_SQRT2 * a[i])
    elif op == LOG_NDTR:
        for i in range(n):
            out[i] = special.log_normal_cdf(a[i])
    elif op == NDTRI_EXP:
        for i in range(n):
            out[i] = -refined_score(rough_score(a[i]), a[i])
    else:
        gamma_function(op, a, out, n)


cdef void binary(Op op, const double* a, const double* b, double* out, Py_ssize_t n) noexcept nogil:
    cdef double product
    cdef Py_ssize_t i
    if op == ADD:
        for i in range(n):
            out[i] = a[i] + b[i]
    elif op == SUBTRACT:
        for i in range(n):
            out[i] = a[i] - b[i]
    elif op == MULTIPLY:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif op == DIVIDE:
        for i in range(n):
            out[i] = a[i] / b[i]
    elif op == CHAIN:
        for i in range(n):
            product = a[i] * b[i]
            out[i] = product if a[i] != 0 else 0
    elif op == FLOOR_DIVIDE:
        for i in range(n):
            out[i] = special.floor_divide(a[i], b[i])
    elif op == REMAINDER:
        for i in range(n):
            out[i] = special.remainder(a[i], b[i])
    elif op == MAXIMUM:
        for i in range(n):
            out[i] = special.maximum(a[i], b[i])
    elif op == LOGADDEXP:
        for i in range(n):
            out[i] = special.log_add_exp(a[i], b[i])
    elif op == LOG_RISING:
        for i in range(n):
            out[i] = special.log_rising(a[i], b[i])
    elif op == LESS:
        for i in range(n):
            out[i] = 1.0 if a[i] < b[i] else 0.0
    elif op == LESS_EQUAL:
        for i in range(n):
            out[i] = 1.0 if a[i] <= b[i] else 0.0
    else:
        for i in range(n):
            out[i] = 1.0 if a[i] == b[i] else 0.0


cdef void tails(
    Family family, const double* a, const double* b, const double* c, double* out, Py_ssize_t n
) noexcept nogil:
    """The operands are those of BETA_CDF, or of GAMMA_TAIL."""
    cdef incomplete.BetaShapes shapes
    cdef incomplete.Tails found
    cdef double[LANES] first, second
    cdef Py_ssize_t start = 0
    cdef int count, i
    while start < n:
        count = min(LANES, n - start)
        for i in range(count):
            first[i], second[i] = a[start + i], b[start + i] if family == BETA else 1
            found.x[i] = clip(c[start + i], 0, 1) if family == BETA else clip(b[start + i], 0, 1e300)
            found.y[i] = 1 - found.x[i] if family == BETA else 1
        pad(first, count)
        pad(second, count)
        pad(found.x, count)
        pad(found.y, count)
        incomplete.describe_shapes(&shapes, family, first, second, whole_vectors(count))
        incomplete.find_tails(&shapes, &found)
        for i in range(count):
            out[start + i] = found.above[i] if family == GAMMA and c[start + i] != 0 else found.below[i]
        start += count


cdef void ternary(Op op, const double* a, const double* b, const double* c, double* out, Py_ssize_t n) noexcept nogil:
    cdef double x, y, z
    cdef Py_ssize_t i
    if op == WHERE:
        for i in range(n):
            x, y, z = a[i], b[i], c[i]
            out[i] = y if x != 0 else z
    elif op == CLIP:
        for i in range(n):
            x, y, z = a[i], b[i], c[i]
            out[i] = y if x < y else z if x > z else x
    elif op == MULTIPLY_ADD:
        for i in range(n):
            out[i] = a[i] * b[i] + c[i]
    elif op == POWER:
        for i in range(n):
            out[i] = special.power(a[i], b[i], c[i])
    else:
        tails(BETA if op == BETA_CDF else GAMMA, a, b, c, out, n)


cdef void log_gammas(Stream* stream, const double* shape, double* out, int n) noexcept nogil:
    """Logs never underflow, however small the shape. One that is not positive and finite gives NaN."""
    cdef double[BLOCK] draws
    cdef BetaShapes shapes
    cdef int i
    for i in range(n):
        shapes.shape[i] = shape[i] if 0 < shape[i] < 1e300 else 1
    prepare(&shapes, n)
    boosted_gammas(stream, &shapes, draws, n)
    log_boosts(stream, &shapes, 1, out, n)
    for i in range(n):
        out[i] += vlog(draws[i]) if shapes.shape[i] == shape[i] else special.logarithm(-1)


cdef void draw(Op op, const double* a, const double* b, double* out, int n, Stream* stream) noexcept nogil:
    cdef int i
    if op == UNIFORM:
        uniforms(stream, out, n)
    elif op == NORMAL:
        normals(stream, out, n)
    elif op == LOG_GAMMA:
        log_gammas(stream, a, out, n)
    else:
        for i in range(n):
            out[i] = binomial(stream, floor(a[i]), b[i]) if 0 <= a[i] < 1e300 and 0 <= b[i] <= 1 else 0


cdef void apply(
    Op op, const double* a, const double* b, const double* c, double* out, Py_ssize_t n, Stream* stream
) noexcept nogil:
    """n must be even, since normals come in pairs."""
    cdef Py_ssize_t start = 0
    if op < ADD:
        unary(op, a, out, n)
    elif op < WHERE:
        binary(op, a, b, out, n)
    elif op < UNIFORM:
        ternary(op, a, b, c, out, n)
    else:
        while start < n:
            draw(op, a + start, b + start, out + start, min(BLOCK, n - start), stream)
            start += BLOCK


def evaluate(Op op, const double[:, ::1] operands not None, double[::1] out not None, const uint64_t[::1] key):
    """Apply an elementwise operation to the rows of `operands`, an even number long. Draws use `key`."""
    cdef Stream stream
    if (
        not 0 <= op < LOAD or operands.shape[0] != max(operand_count(op), 1) or operands.shape[1] != out.shape[0]
        or out.shape[0] % 2 or out.shape[0] == 0 or op >= UNIFORM and (key is None or key.shape[0] != 4)
    ):
        raise ValueError("the arrays' shapes do not agree")
    if op >= UNIFORM:
        seed_words(&stream, &key[0], 0)
    cdef Py_ssize_t last = operands.shape[0] - 1
    apply(op, &operands[0, 0], &operands[min(1, last), 0], &operands[last, 0], &out[0], out.shape[0], &stream)
