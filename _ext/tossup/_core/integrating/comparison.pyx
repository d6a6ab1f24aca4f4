"""Python's entries to the integrator.

Parameters come as one array with axes (parameter, experiment, arm); rows past the family's own are ignored.
Results go to one with axes (field, experiment, column). Each batch entry returns the first experiment that it
could not answer, or -1.
"""

cimport numpy as cnp
from cython cimport view
from libc.math cimport NAN

from tossup._core.family cimport BETA, HURDLE, INVERSE_GAMMA, STUDENT_T, Family, parameter_count
from tossup._core.integrating cimport pearson
from tossup._core.integrating.contrast cimport (
    CDF, DIFFERENCE, LIFT, MARGINAL, PDF, QUANTILE, SF, Contrast, Function, Kind, contrast_cdf, contrast_pdf,
)
from tossup._core.integrating.integrator cimport Sweep, close_sweep, load_arm, open_sweep
from tossup._core.integrating.pair_query cimport MOST_POINTS
from tossup._core.integrating.pearson cimport is_supported
from tossup._core.integrating.quantile cimport contrast_quantile
from tossup._core.integrating.tasks cimport (
    FIELDS, Job, Steps, Task, beaten_task, contrast_task, each_experiment, rank_task, shifted_loss_task, summary_task,
    value_remaining_task,
)

cnp.import_array()

MIN_SHAPE, MAX_SHAPE, MIN_DF = pearson.MIN_SHAPE, pearson.MAX_SHAPE, pearson.MIN_DF
MAX_SIZE, MAX_LOC_TO_SCALE, MAX_ORDERS = pearson.MAX_SIZE, pearson.MAX_LOC_TO_SCALE, pearson.MAX_ORDERS
SHARED_QUANTILES = MOST_POINTS

ctypedef const double[:, :, ::view.contiguous] Input
ctypedef double[:, :, ::view.contiguous] Output

cdef enum:
    LONG_BATCH = 512  # arms: about 0.1 ms. Taking the GIL back can cost more than a short call


ctypedef double (*OfContrast)(const Contrast*, double) noexcept nogil


cdef OfContrast contrast_function(Function function) noexcept:
    if function == CDF:
        return contrast_cdf
    return contrast_pdf if function == PDF else contrast_quantile


cdef inline bint is_integrable(Family family, Py_ssize_t parameters) noexcept:
    return (BETA <= family <= STUDENT_T or family in (HURDLE, INVERSE_GAMMA)) and parameters >= parameter_count(family)


cdef Py_ssize_t run(
    Task task, Job* job, Input parameters,
    Input inputs, (Py_ssize_t, Py_ssize_t) input_shape,
    Output out, (Py_ssize_t, Py_ssize_t) out_shape,
) except -2:
    """Check sizes against the (fields, columns) that the task needs, then run it on every experiment."""
    cdef Py_ssize_t rows = parameters.shape[1], arms = parameters.shape[2], failed
    cdef Sweep sweep
    if not (
        is_integrable(job.family, parameters.shape[0]) and arms > 0
        and inputs.shape[0] >= input_shape[0] and inputs.shape[1] == rows and inputs.shape[2] >= input_shape[1]
        and out.shape[0] == out_shape[0] and out.shape[1] == rows and out.shape[2] == out_shape[1]
    ):
        raise ValueError("the arrays' shapes do not agree")
    if rows == 0:
        return -1
    cdef Py_ssize_t size = sizeof(double)
    cdef Steps steps = Steps(
        parameters=parameters.strides[1] // size, inputs=inputs.strides[1] // size, out=out.strides[1] // size)
    job.parameters, job.inputs, job.out = &parameters[0, 0, 0], &inputs[0, 0, 0], &out[0, 0, 0]
    job.parameter_stride, job.out_stride = parameters.strides[0] // size, out.strides[0] // size
    job.input_stride = inputs.strides[0] // size
    if not open_sweep(&sweep, arms):
        raise MemoryError
    if rows * arms < LONG_BATCH:
        failed = each_experiment(task, &sweep, job, rows, steps)
    else:
        with nogil:
            failed = each_experiment(task, &sweep, job, rows, steps)
    close_sweep(&sweep)
    return failed


def rank(Family family, Input parameters, Output out, bint minimize, bint with_prob, bint with_loss):
    """Write P(best), the expected loss, or both."""
    cdef Job job
    job.family, job.minimize, job.with_prob, job.with_loss = family, minimize, with_prob, with_loss
    return run(
        rank_task, &job, parameters, parameters, (0, 0), out, (with_prob + with_loss, parameters.shape[2]))


def shifted_loss(Family family, Input parameters, Output out, Input handicaps, bint minimize):
    """Write the expected loss when each arm is made worse by its handicap."""
    cdef Job job
    cdef Py_ssize_t arms = parameters.shape[2]
    job.family, job.minimize, job.with_prob, job.with_loss = family, minimize, False, True
    return run(shifted_loss_task, &job, parameters, handicaps, (1, arms), out, (1, arms))


def value_remaining(Family family, Input parameters, Output out, Input chances, bint minimize, double level):
    """Write the `level` quantile of the lift of the best arm over the champion, whose sign may be either."""
    cdef Job job
    job.family, job.minimize, job.level, job.points = family, minimize, level, 1
    return run(value_remaining_task, &job, parameters, chances, (1, parameters.shape[2]), out, (1, 1))


def chance_beaten(Family family, Input parameters, Output out, Input arms, bint minimize, double margin):
    """Write the chance that some other arm has a lift of over `margin` on the one that each experiment names."""
    cdef Job job
    job.family, job.minimize, job.margin = family, minimize, margin
    return run(beaten_task, &job, parameters, arms, (1, 1), out, (1, 1))


def contrast(Family family, Input parameters, Output out, Input points, Kind kind, Function function):
    """Write the function, at `points`, of the second arm's contrast with the first.

    `points` has one field, or for quantiles up to SHARED_QUANTILES.
    """
    cdef Job job
    if parameters.shape[2] != 2 or kind not in (DIFFERENCE, LIFT):
        raise ValueError("a contrast is the difference or lift of two arms")
    job.family, job.minimize, job.kind, job.function = family, False, kind, function
    job.points = max(min(points.shape[0], MOST_POINTS if function == QUANTILE else 1), 1)
    return run(contrast_task, &job, parameters, points, (job.points, 1), out, (job.points, 1))


def mixed_contrast(
    Family family, Input parameters, const double[::1] weights, const Py_ssize_t[::1] starts, double[::1] points,
    Kind kind, Function function, bint negated,
):
    """Replace each point by the function's value there, or by NaN if it has none.

    The contrast is between a mixture's first arm and the best of its others. The second axis of `parameters` is the
    components. Those of point i run from starts[i] to starts[i + 1].
    """
    cdef Py_ssize_t arms = parameters.shape[2], stride = parameters.strides[0] // <Py_ssize_t>sizeof(double)
    cdef Py_ssize_t most = 0, row, k, i
    cdef OfContrast evaluate = contrast_function(function)
    cdef Sweep sweep
    cdef Contrast contrast = Contrast(sweep=&sweep, pivot=0, kind=kind, components=0, weights=NULL)
    cdef bint valid = (
        function != SF and is_integrable(family, parameters.shape[0]) and weights.shape[0] == parameters.shape[1]
        and starts.shape[0] == points.shape[0] + 1 and (arms == 1 if kind == MARGINAL else arms > 1))
    if valid:
        for row in range(points.shape[0]):
            valid &= 0 <= starts[row] < starts[row + 1] <= weights.shape[0]
            most = max(most, starts[row + 1] - starts[row])
    if not valid:
        raise ValueError("the arrays' shapes do not agree")
    if not open_sweep(&sweep, arms * most):
        raise MemoryError
    sweep.size = arms
    with nogil:
        for row in range(points.shape[0]):
            contrast.components, contrast.weights, valid = starts[row + 1] - starts[row], &weights[starts[row]], True
            for k in range(contrast.components):
                for i in range(arms):
                    valid &= load_arm(
                        &sweep.arms[k * arms + i], family, &parameters[0, starts[row] + k, i], stride, negated)
            points[row] = evaluate(&contrast, points[row]) if valid else NAN
    close_sweep(&sweep)


def summarise(Family family, Input parameters, Output out, bint minimize, Py_ssize_t control, double level):
    """Write the arm's mean and interval, P(best), the loss, P(beats control), and the lift's median and interval.

    The last four are NaN for the control itself, and for all arms if `control` is negative.
    """
    cdef Job job
    if control >= parameters.shape[2]:
        raise ValueError("the control is not among the arms")
    job.family, job.minimize, job.control, job.level = family, minimize, control, level
    job.with_prob, job.with_loss, job.points = True, True, 3
    return run(summary_task, &job, parameters, parameters, (0, 0), out, (FIELDS, parameters.shape[2]))


cdef object run_one(Task task, Job* job, object columns, Py_ssize_t fields, const double* inputs=NULL):
    """The task's result for a single experiment: one flat array, or a tuple with one for each field.

    With `inputs`, of which there is one for each field, a field is one number. It is None for a batch,
    or where the batch entry would fail.

    This is the path of a web request. It reads the array directly, because two memoryviews would cost as
    much as the integral.
    """
    if not cnp.PyArray_CheckExact(columns):
        return None
    cdef cnp.ndarray parameters = <cnp.ndarray>columns
    if not (
        cnp.PyArray_NDIM(parameters) == 2 and cnp.PyArray_ISCARRAY_RO(parameters)
        and cnp.PyArray_TYPE(parameters) == cnp.NPY_DOUBLE and is_integrable(job.family, parameters.shape[0])
        and job.control < parameters.shape[1] and 0 < parameters.shape[1] < LONG_BATCH
    ):
        return None
    cdef cnp.npy_intp[2] shape = [fields, parameters.shape[1]]
    cdef bint is_flat = fields == 1 or inputs != NULL
    cdef cnp.ndarray out
    if not is_flat:
        out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, False)
    elif inputs == NULL:  # one field, with a number for each arm
        out = cnp.PyArray_EMPTY(1, &shape[1], cnp.NPY_DOUBLE, False)
    else:  # one number for each field
        out = cnp.PyArray_EMPTY(1, &shape[0], cnp.NPY_DOUBLE, False)
    cdef Sweep sweep
    job.parameters, job.out = <double*>cnp.PyArray_DATA(parameters), <double*>cnp.PyArray_DATA(out)
    job.inputs, job.input_stride = job.parameters if inputs == NULL else inputs, 1
    job.parameter_stride, job.out_stride = shape[1], shape[1] if inputs == NULL else 1
    if not open_sweep(&sweep, shape[1]):
        raise MemoryError
    cdef bint answered = each_experiment(task, &sweep, job, 1, Steps(0, 0, 0)) < 0
    close_sweep(&sweep)
    if not answered:
        return None
    return out if is_flat else tuple([out[field] for field in range(fields)])


def rank_one(Family family, parameters, bint minimize, bint with_prob, bint with_loss):
    """`rank` for a single experiment, or None."""
    cdef Job job
    job.family, job.minimize, job.control = family, minimize, -1
    job.with_prob, job.with_loss = with_prob, with_loss
    return run_one(rank_task, &job, parameters, with_prob + with_loss)


def summarise_one(Family family, parameters, bint minimize, Py_ssize_t control, double level):
    """`summarise` for a single experiment, or None."""
    cdef Job job
    job.family, job.minimize, job.control, job.level = family, minimize, control, level
    job.with_prob, job.with_loss, job.points = True, True, 3
    return run_one(summary_task, &job, parameters, FIELDS)


def contrast_one(Family family, parameters, tuple points not None, Kind kind, Function function):
    """`contrast` for a single pair, or None."""
    cdef Job job
    cdef double[MOST_POINTS] inputs
    cdef int k
    job.family, job.minimize, job.kind, job.function = family, False, kind, function
    job.control, job.points = 1, len(points)
    if not 0 < job.points <= (MOST_POINTS if function == QUANTILE else 1) or kind not in (DIFFERENCE, LIFT):
        raise ValueError("a contrast is the difference or lift of two arms")
    for k in range(job.points):
        inputs[k] = points[k]
    return run_one(contrast_task, &job, parameters, job.points, inputs) if parameters.shape[1:] == (2,) else None


def supported(Family family, const double[:, ::1] parameters not None):
    """Whether each arm lies in the supported range. `parameters` has axes (parameter, arm)."""
    if not is_integrable(family, parameters.shape[0]):
        raise ValueError("the arrays' shapes do not agree")
    cdef cnp.npy_intp size = parameters.shape[1], i
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(1, &size, cnp.NPY_BOOL, False)
    for i in range(size):
        (<cnp.npy_bool*>cnp.PyArray_DATA(out))[i] = is_supported(family, &parameters[0, i], size)
    return out
