"""Python's entries to a distribution's density, tails and quantiles.

`evaluate` and `interval` read the usual arguments directly, since NumPy's broadcasting would cost more than the work.
They return None for anything else, for invalid points and where a kernel has no run_call. `fill` takes what is left.
"""

cimport numpy as cnp
from libc.math cimport INFINITY

from tossup._core.family cimport (
    BERNOULLI, BETA, BETA_BINOMIAL, HURDLE, INVERSE_GAMMA, LOG_NORMAL, NORMAL, Family, parameter_count,
)
from tossup._core.lanes cimport LANES, whole_vectors
from tossup._core.models.columns cimport OPERANDS, Column, Operands, read_operands
from tossup._core.models.densities cimport log_densities
from tossup._core.models.incomplete cimport BetaShapes
from tossup._core.models.quantiles cimport FULL_ACCURACY, find_quantiles
from tossup._core.models.special cimport exponential
from tossup._core.models.tails cimport find_chances
from tossup._core.vecmath cimport all_within, times_exp

cnp.import_array()


cdef extern from "numpy/arrayscalars.h":
    """
    static PyObject* new_float64(double value) {
        PyObject* scalar = PyArrayScalar_New(Double);
        if (scalar != NULL) PyArrayScalar_ASSIGN(scalar, Double, value);
        return scalar;
    }
    """
    object new_float64(double value)


cdef enum:
    MANY_POINTS = 20_000  # This many take long enough to repay releasing the GIL.


cpdef enum Method:
    LOGPDF
    PDF
    CDF
    SF
    PPF
    ISF


cdef inline bint has_kernel(Family family, Method method) noexcept:
    if family == BETA_BINOMIAL:
        return LOGPDF <= method <= PDF
    return BETA <= family <= BERNOULLI and not HURDLE <= family <= INVERSE_GAMMA and LOGPDF <= method <= ISF


cdef void scale_quantile(
    Family family, Method method, const Column* columns, double* out, Py_ssize_t size
) noexcept nogil:
    """Many normals' quantiles at one probability are all one standard normal's, moved and scaled."""
    cdef double[2] standard = [0, 1]
    cdef Column[OPERANDS] one = [columns[0], Column(&standard[0], 0), Column(&standard[1], 0), columns[0]]
    cdef const double* loc = columns[1].values
    cdef const double* scale = columns[2].values
    cdef double z
    cdef Py_ssize_t i
    run(NORMAL, method, one, &z, 1)
    cdef double score = z  # The loop reads a copy, because the address of z has been given away.
    for i in range(size):
        out[i] = loc[i * columns[1].stride] + scale[i * columns[2].stride] * score
    if family == LOG_NORMAL:
        for i in range(size):
            out[i] = exponential(out[i])


cdef bint run(Family family, Method method, const Column* columns, double* out, Py_ssize_t size) noexcept nogil:
    """Write the method's values. False if any is NaN."""
    cdef Operands operands
    cdef BetaShapes shapes
    cdef double[LANES] found
    cdef Py_ssize_t start = 0, missing = 0, i
    cdef int count, n
    if method == LOGPDF or method == PDF:
        log_densities(family, columns, out, size)
        if method == PDF:
            for i in range(size):
                out[i] = times_exp(1, out[i]) if out[i] <= 709 else INFINITY  # exp(710) overflows.
        return True
    if family in (NORMAL, LOG_NORMAL) and method >= PPF and columns[0].stride == 0 and size > LANES:
        scale_quantile(family, method, columns, out, size)
        return True
    while start < size:
        count = min(LANES, size - start)
        read_operands(&operands, family, columns, start, count)
        if method == CDF or method == SF:
            find_chances(family, &operands, &shapes, method == SF, found, whole_vectors(count))
        else:
            find_quantiles(family, &operands, &shapes, method == ISF, FULL_ACCURACY, found, whole_vectors(count))
        for n in range(count):
            out[start + n] = found[n]
            missing += found[n] != found[n]
        start += count
    return missing == 0


cdef inline bint run_releasing_gil(
    Family family, Method method, const Column* columns, double* out, Py_ssize_t size
) noexcept:
    if size < MANY_POINTS:
        return run(family, method, columns, out, size)
    with nogil:
        return run(family, method, columns, out, size)


cdef inline bint is_float_array(object array) noexcept:
    return (
        cnp.PyArray_CheckExact(array) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array)
        and cnp.PyArray_TYPE(<cnp.ndarray>array) == cnp.NPY_DOUBLE
    )


cdef struct Call:
    Column columns[OPERANDS]
    double point  # if it is a single one
    int ndim
    cnp.npy_intp* shape  # of the result
    Py_ssize_t size


cdef bint read_parameters(Call* call, Family family, object parameters) noexcept:
    """False unless they are stacked along the first axis of an array of floats."""
    if not is_float_array(parameters):
        return False
    cdef cnp.ndarray stacked = <cnp.ndarray>parameters
    cdef int j
    if stacked.ndim == 0 or stacked.shape[0] < parameter_count(family):
        return False
    call.ndim, call.shape, call.size = stacked.ndim - 1, stacked.shape + 1, 1
    for j in range(call.ndim):
        call.size *= call.shape[j]
    for j in range(parameter_count(family)):
        call.columns[j + 1] = Column(<const double*>cnp.PyArray_DATA(stacked) + j * call.size, call.ndim > 0)
    return True


cdef bint read_points(Call* call, object x, double least, double most) except -1:
    """One number; or an array, if it has the batch's shape or the batch has none."""
    if isinstance(x, float) or type(x) is int and -2**63 < x < 2**63:
        call.point, call.columns[0] = x, Column(&call.point, 0)
        return least <= call.point <= most
    if not is_float_array(x):
        return False
    cdef cnp.ndarray points = <cnp.ndarray>x
    if call.ndim and not (points.ndim == call.ndim and cnp.PyArray_CompareLists(points.shape, call.shape, call.ndim)):
        return False
    call.ndim, call.shape, call.size = points.ndim, points.shape, cnp.PyArray_SIZE(points)
    call.columns[0] = Column(<const double*>cnp.PyArray_DATA(points), 1)
    return all_within(call.columns[0].values, call.size, least, most)


cdef object run_call(Family family, Method method, const Call* call):
    cdef double single
    if call.ndim == 0:
        return new_float64(single) if run(family, method, call.columns, &single, 1) else None
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(call.ndim, call.shape, cnp.NPY_DOUBLE, False)
    if run_releasing_gil(family, method, call.columns, <double*>cnp.PyArray_DATA(out), call.size):
        return out
    return None


def evaluate(int family, int method, parameters, x):
    """The method's values at `x`, or None."""
    cdef Call call
    cdef bint is_quantile = method == PPF or method == ISF
    if not (
        has_kernel(<Family>family, <Method>method) and read_parameters(&call, <Family>family, parameters)
        and read_points(&call, x, 0 if is_quantile else -INFINITY, 1 if is_quantile else INFINITY)
    ):
        return None
    return run_call(<Family>family, <Method>method, &call)


def interval(int family, parameters, confidence):
    """Both ends of the equal-tailed interval for one confidence, or None."""
    cdef Call call
    if not (
        isinstance(confidence, float) and has_kernel(<Family>family, PPF)
        and read_parameters(&call, <Family>family, parameters) and read_points(&call, confidence, 0, 1)
    ):
        return None
    call.point = (1 - call.point) / 2
    low = run_call(<Family>family, PPF, &call)
    high = run_call(<Family>family, ISF, &call)
    return None if low is None or high is None else (low, high)


def fill(Family family, Method method, list operands not None, double[::1] out not None):
    """Write the method's values, or NaN.

    `operands` is the points and then the parameters, each as long as `out`. Any past the family's own are ignored.
    """
    cdef Column[OPERANDS] columns
    cdef const double[:] operand
    cdef int j
    if not has_kernel(family, method) or len(operands) < 1 + parameter_count(family):
        raise ValueError("wrong number of operands")
    if out.shape[0] == 0:
        return
    held = tuple(operands[:1 + parameter_count(family)])
    for j in range(len(held)):
        operand = held[j]
        if operand is None or operand.shape[0] != out.shape[0] or operand.strides[0] % sizeof(double):
            raise ValueError("the arrays' shapes do not agree")
        columns[j] = Column(&operand[0], operand.strides[0] // <Py_ssize_t>sizeof(double))
    run_releasing_gil(family, method, columns, &out[0], out.shape[0])
