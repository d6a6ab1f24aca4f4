"""Python's entries to the integrator.

Parameters come as one array with axes (parameter, experiment, arm); rows past the family's own are ignored.
Results go to one with axes (field, experiment, column). Each batch entry returns the first experiment that it
could not answer, or -1.
"""

cimport numpy as cnp
from cython cimport view
from libc.math cimport NAN, isnan

from tossup._core.family cimport BETA, GAMMA, HURDLE, STUDENT_T, Family, parameter_count
from tossup._core.integrating cimport pearson
from tossup._core.integrating.contrast cimport DIFFERENCE, LIFT, MARGINAL, Contrast, Kind, contrast_cdf, contrast_pdf
from tossup._core.integrating.integrator cimport Arm, Map, Sweep, close_sweep, load_arm, open_sweep, place
from tossup._core.integrating.lattice cimport race_on_lattice
from tossup._core.integrating.race cimport race
from tossup._core.integrating.quantile cimport contrast_quantile
from tossup._core.integrating.question cimport (
    CHANCE_ABOVE, CHANCE_BELOW, GOALS, INTERVAL, MOST_POINTS, QUANTILES, RANKS, Goal, Question, Questions,
)
from tossup._core.integrating.questions cimport answer, ask, open_questions
from tossup._core.lanes cimport LANES
from tossup._core.vecmath cimport larger

cnp.import_array()

MIN_SHAPE, MAX_SHAPE, MIN_DF = pearson.MIN_SHAPE, pearson.MAX_SHAPE, pearson.MIN_DF
MAX_SIZE, MAX_LOC_TO_SCALE, MAX_ORDERS = pearson.MAX_SIZE, pearson.MAX_LOC_TO_SCALE, pearson.MAX_ORDERS
SHARED_QUANTILES = MOST_POINTS

ctypedef const double[:, :, ::view.contiguous] Input
ctypedef double[:, :, ::view.contiguous] Output

cdef enum:
    LONG_BATCH = 512  # arms: about 0.1 ms. Taking the GIL back can cost more than a short call


cpdef enum Function:
    CDF
    PDF
    QUANTILE
    SF  # of two independent arms only


ctypedef double (*OfContrast)(const Contrast*, double) noexcept nogil


cdef OfContrast chosen(Function function) noexcept:
    return contrast_cdf if function == CDF else contrast_pdf if function == PDF else contrast_quantile


cdef struct Job:
    Family family
    bint minimize
    # The current experiment's slices of the arrays, and the distance between their fields.
    const double* parameters
    const double* inputs
    double* out
    Py_ssize_t parameter_stride, input_stride, out_stride
    # Options, each used by some of the tasks.
    bint with_prob, with_loss
    Py_ssize_t control
    double level
    Kind kind
    Function function
    int points  # at which each experiment has its quantiles
    Py_ssize_t row
    int rows  # taken at once. That is 1, unless the task only asks the same of each
    Questions* questions  # one for each goal


ctypedef (Py_ssize_t, Py_ssize_t, Py_ssize_t) Steps  # between experiments' parameters, inputs and results
ctypedef bint (*Task)(Sweep*, const Job*) noexcept nogil


cdef inline bint load(Arm* arm, const Job* job, Py_ssize_t i, bint negated) noexcept nogil:
    return load_arm(arm, job.family, job.parameters + i, job.parameter_stride, negated)


cdef bint load_arms(Sweep* sweep, const Job* job) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sweep.size):
        if not load(&sweep.arms[i], job, i, job.minimize):
            return False
    return True


cdef inline Question about(const Job* job, Py_ssize_t first, Py_ssize_t second, Kind kind, double* out) noexcept nogil:
    """A question of two arms, without its points."""
    cdef Question question
    question.first, question.second = job.parameters + first, job.parameters + second
    question.kind, question.out, question.row, question.rows = kind, out, job.row, job.rows
    return question


cdef inline bint ask_at(const Job* job, Goal goal, Question question, double x) noexcept nogil:
    question.x[0] = x
    ask(&job.questions[<int>goal], &question)
    return True


cdef inline bint ask_if_ahead(const Job* job, Question question, double margin) noexcept nogil:
    """The chance that the second arm is better than the first by over `margin`."""
    if job.minimize:
        return ask_at(job, CHANCE_BELOW, question, -margin)
    return ask_at(job, CHANCE_ABOVE, question, margin)


cdef bint race_arms(Sweep* sweep, const Job* job, double* chances, double* losses) noexcept nogil:
    if race_on_lattice(job.family, job.parameters, job.parameter_stride, sweep.size, job.minimize, chances, losses):
        return True
    return load_arms(sweep, job) and race(sweep, chances, losses)


cdef bint rank_task(Sweep* sweep, const Job* job) noexcept nogil:
    if sweep.size == 2:
        return ask_at(job, RANKS, about(job, 0, 1, DIFFERENCE, job.out), 0)
    cdef double* loss = job.out + job.with_prob * job.out_stride
    return race_arms(sweep, job, job.out if job.with_prob else NULL, loss if job.with_loss else NULL)


cdef bint shifted_loss_task(Sweep* sweep, const Job* job) noexcept nogil:
    cdef Py_ssize_t i
    cdef double sign = -1 if job.minimize else 1
    if sweep.size == 2:
        return ask_at(job, RANKS, about(job, 0, 1, DIFFERENCE, job.out), sign * (job.inputs[1] - job.inputs[0]))
    if not load_arms(sweep, job):
        return False
    for i in range(sweep.size):
        place(&sweep.arms[i], Map(1, 0, -job.inputs[i]))
    return race(sweep, NULL, job.out)


cdef bint value_remaining_task(Sweep* sweep, const Job* job) noexcept nogil:
    cdef Contrast contrast = Contrast(sweep, 0, LIFT, 1, NULL)
    cdef Py_ssize_t i
    sweep.wants_tails = False
    if not (load_arms(sweep, job) and race(sweep, NULL, NULL)):
        return False
    for i in range(sweep.size):
        if sweep.arms[i].win > sweep.arms[contrast.pivot].win + 1e-12:
            contrast.pivot = i
    if sweep.arms[contrast.pivot].win >= job.level:
        job.out[0] = 0
    else:
        job.out[0] = larger(0, contrast_quantile(&contrast, job.level))
    return not isnan(job.out[0])


cdef bint beaten_task(Sweep* sweep, const Job* job) noexcept nogil:
    if sweep.size == 2 and job.inputs[0] in (0, 1):
        return ask_if_ahead(job, about(job, job.inputs[0] == 1, job.inputs[0] == 0, LIFT, job.out), job.level)
    sweep.wants_tails = False
    if not (0 <= job.inputs[0] < sweep.size and load_arms(sweep, job)):
        return False
    cdef Contrast contrast = Contrast(sweep, <Py_ssize_t>job.inputs[0], LIFT, 1, NULL)
    job.out[0] = 1 - contrast_cdf(&contrast, job.level)
    return not isnan(job.out[0])


cdef bint contrast_task(Sweep* sweep, const Job* job) noexcept nogil:
    cdef Contrast contrast = Contrast(sweep, 0, job.kind, 1, NULL)
    cdef Question question = about(job, 0, 1, job.kind, job.out)
    cdef int k
    if job.function == QUANTILE:
        for k in range(job.points):
            question.x[k] = job.inputs[k * job.input_stride]
        ask(&job.questions[<int>QUANTILES], &question)
        return True
    if job.function != PDF:
        return ask_at(job, CHANCE_BELOW if job.function == CDF else CHANCE_ABOVE, question, job.inputs[0])
    if not load_arms(sweep, job):
        return False
    job.out[0] = contrast_pdf(&contrast, job.inputs[0])
    return not isnan(job.out[0])


cdef enum:  # the fields of a summary
    MEAN
    LOW
    HIGH
    PROB_BEST
    LOSS
    BEATS_CONTROL
    LIFT_MEDIAN
    LIFT_LOW
    LIFT_HIGH
    FIELDS


cdef inline double centre(const Job* job, Py_ssize_t i) noexcept nogil:
    """The arm's mean, or for a Student's t that has none, its median."""
    cdef double first = job.parameters[i], second = job.parameters[i + job.parameter_stride]
    if job.family == BETA:
        return first / (first + second)
    if job.family == GAMMA:
        return first / second
    if job.family == HURDLE:
        return first / (first + second) * job.parameters[i + 3 * job.parameter_stride] / (
            job.parameters[i + 2 * job.parameter_stride] - 1)
    return second if job.family == STUDENT_T else first


cdef bint summary_task(Sweep* sweep, const Job* job) noexcept nogil:
    cdef double tail = (1 - job.level) / 2
    cdef Py_ssize_t stride = job.out_stride, control = job.control, i
    cdef double* out = job.out
    cdef Question lift
    cdef int field
    if sweep.size == 2:
        ask_at(job, RANKS, about(job, 0, 1, DIFFERENCE, out + PROB_BEST * stride), 0)
    elif not race_arms(sweep, job, out + PROB_BEST * stride, out + LOSS * stride):
        return False
    for i in range(sweep.size):
        out[MEAN * stride + i] = centre(job, i)
        ask_at(job, INTERVAL, about(job, i, i, MARGINAL, out + LOW * stride + i), tail)
        if control < 0 or i == control:
            for field in range(<int>BEATS_CONTROL, <int>FIELDS):
                out[field * stride + i] = NAN
            continue
        if sweep.size > 2:
            ask_if_ahead(job, about(job, control, i, DIFFERENCE, out + BEATS_CONTROL * stride + i), 0)
        lift = about(job, control, i, LIFT, out + LIFT_MEDIAN * stride + i)
        lift.x[0], lift.x[1], lift.x[2] = 0.5, tail, 1 - tail
        ask(&job.questions[<int>QUANTILES], &lift)
    return True


cdef inline void copy_chances(const Job* job, double* out, Py_ssize_t step) noexcept nogil:
    """Of two arms, one beats the control just when it is the best."""
    cdef Py_ssize_t row
    out += 1 - job.control
    for row in range(job.row):
        out[row * step + BEATS_CONTROL * job.out_stride] = out[row * step + PROB_BEST * job.out_stride]


cdef Py_ssize_t each_experiment(Task task, Sweep* sweep, Job* job, Py_ssize_t rows, Steps steps) noexcept nogil:
    """From the job's slices, which then move on by `steps`. Returns the first that has no answer, or -1."""
    cdef Questions[<int>GOALS] questions
    cdef Questions* each
    cdef double* out = job.out
    cdef Py_ssize_t failed = -1
    cdef int goal
    for goal in range(<int>GOALS):
        each = &questions[goal]
        open_questions(each, <Goal>goal, job.family, job.parameter_stride, sweep)
        each.parameter_step, each.out_step, each.field_step = steps[0], steps[2], job.out_stride
    each = &questions[<int>RANKS]
    each.with_chances, each.with_losses, each.minimize = job.with_prob, job.with_loss, job.minimize
    questions[<int>QUANTILES].points, questions[<int>INTERVAL].points = job.points, 2
    job.questions, job.row, sweep.wants_tails = questions, 0, True
    while job.row < rows:
        job.rows = min(rows - job.row, LANES if task == rank_task and sweep.size == 2 else 1)
        if not task(sweep, job):
            break
        job.parameters, job.inputs = job.parameters + job.rows * steps[0], job.inputs + job.rows * steps[1]
        job.out, job.row = job.out + job.rows * steps[2], job.row + job.rows
    failed = job.row
    for goal in range(<int>GOALS):
        answer(&questions[goal])
        failed = min(failed, questions[goal].failed) if questions[goal].failed >= 0 else failed
    if task == summary_task and sweep.size == 2 and job.control >= 0:
        copy_chances(job, out, steps[2])
    return failed if failed < rows else -1


cdef inline bint is_integrable(Family family, Py_ssize_t parameters) noexcept:
    return (BETA <= family <= STUDENT_T or family == HURDLE) and parameters >= parameter_count(family)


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
    cdef Steps steps = (parameters.strides[1] // size, inputs.strides[1] // size, out.strides[1] // size)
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


def value_remaining(Family family, Input parameters, Output out, bint minimize, double level):
    """Write the `level` quantile of the lift of the best arm over the champion."""
    cdef Job job
    job.family, job.minimize, job.level = family, minimize, level
    return run(value_remaining_task, &job, parameters, parameters, (0, 0), out, (1, 1))


def chance_beaten(Family family, Input parameters, Output out, Input arms, bint minimize, double margin):
    """Write the chance that some other arm has a lift of over `margin` on the one that each experiment names."""
    cdef Job job
    job.family, job.minimize, job.level = family, minimize, margin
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
    """Replace each point by the function there, of a mixture's best later arm against its first; or by NaN.

    The second axis of `parameters` is the components, and each point's run from its start to the next.
    """
    cdef Py_ssize_t arms = parameters.shape[2], stride = parameters.strides[0] // <Py_ssize_t>sizeof(double)
    cdef Py_ssize_t most = 0, row, k, i
    cdef OfContrast evaluate = chosen(function)
    cdef Sweep sweep
    cdef Contrast contrast = Contrast(&sweep, 0, kind, 0, NULL)
    cdef bint valid = (
        function != SF and is_integrable(family, parameters.shape[0]) and weights.shape[0] == parameters.shape[1]
        and starts.shape[0] == points.shape[0] + 1 and (arms == 1 if kind == MARGINAL else arms > 1))
    for row in range(points.shape[0] * valid):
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


cdef object run_one(Task task, Job* job, object columns, Py_ssize_t fields):
    """The task's result for a single experiment: one flat array, or a tuple with one for each field.

    It is None for a batch, or where the batch entry would fail.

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
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(2 - (fields == 1), &shape[fields == 1], cnp.NPY_DOUBLE, False)
    cdef Sweep sweep
    job.parameters, job.out = <double*>cnp.PyArray_DATA(parameters), <double*>cnp.PyArray_DATA(out)
    job.inputs, job.parameter_stride, job.out_stride = job.parameters, shape[1], shape[1]
    if not open_sweep(&sweep, shape[1]):
        raise MemoryError
    cdef bint answered = each_experiment(task, &sweep, job, 1, (0, 0, 0)) < 0
    close_sweep(&sweep)
    if not answered:
        return None
    return out if fields == 1 else tuple([out[field] for field in range(fields)])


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
