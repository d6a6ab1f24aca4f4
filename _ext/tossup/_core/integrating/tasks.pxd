# What each entry of `comparison` does for one experiment, and the loop that does it for them all.
#
# A task reads its arms and options from a `Job`, and returns False if it has no answer. With more than two arms it
# mostly works the answer out at once. With two, it only adds a query to a queue, so that many experiments can share the
# lanes. `each_experiment` empties the queues at the end.

from libc.math cimport NAN, isnan

from tossup._core.family cimport BETA, GAMMA, HURDLE, INVERSE_GAMMA, STUDENT_T, Family
from tossup._core.integrating.contrast cimport (
    CDF, DIFFERENCE, LIFT, MARGINAL, PDF, QUANTILE, Contrast, Function, Kind, contrast_cdf, contrast_pdf,
    single_contrast,
)
from tossup._core.integrating.hurdle_race cimport race_hurdles
from tossup._core.integrating.integrator cimport Arm, Sweep, load_arm, place, translation
from tossup._core.integrating.pair_query cimport (
    CHANCE_ABOVE, CHANCE_BELOW, GOALS, INTERVAL, QUANTILES, RANKS, Goal, PairQuery, QueryQueue, open_queue,
)
from tossup._core.integrating.pearson cimport hurdle_mean
from tossup._core.integrating.quantile cimport contrast_quantile
from tossup._core.integrating.query_queue cimport answer, ask
from tossup._core.integrating.race cimport race
from tossup._core.integrating.trapezoid cimport race_by_trapezoid
from tossup._core.lanes cimport LANES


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
    double level  # the probability of an interval or of a quantile
    double margin  # the lift by which an arm must be beaten
    Kind kind
    Function function
    int points  # at which each experiment has its quantiles
    Py_ssize_t row
    int rows  # the experiments taken at once, which is 1 unless one query can serve them all
    QueryQueue* queues  # one for each goal


cdef struct Steps:
    # The distance from one experiment to the next in each of a job's arrays, in doubles.
    Py_ssize_t parameters, inputs, out


ctypedef bint (*Task)(Sweep*, const Job*) noexcept nogil


cdef inline bint load_job_arm(Arm* arm, const Job* job, Py_ssize_t i, bint negated) noexcept nogil:
    return load_arm(arm, job.family, job.parameters + i, job.parameter_stride, negated)


cdef inline bint load_arms(Sweep* sweep, const Job* job) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sweep.size):
        if not load_job_arm(&sweep.arms[i], job, i, job.minimize):
            return False
    return True


cdef inline PairQuery query_about(
    const Job* job, Py_ssize_t first, Py_ssize_t second, Kind kind, double* out
) noexcept nogil:
    """A query about two of the job's arms, whose points are still to be set."""
    cdef PairQuery query
    query.first, query.second = job.parameters + first, job.parameters + second
    query.kind, query.out, query.row, query.rows = kind, out, job.row, job.rows
    return query


cdef inline bint ask_at(const Job* job, Goal goal, PairQuery query, double x) noexcept nogil:
    """Queue a query with one point. It returns True, since the queue itself records any failure."""
    query.x[0] = x
    ask(&job.queues[<int>goal], &query)
    return True


cdef inline bint ask_if_ahead(const Job* job, PairQuery query, double margin) noexcept nogil:
    """The chance that the second arm is better than the first by over `margin`."""
    if job.minimize:
        return ask_at(job, CHANCE_BELOW, query, -margin)
    return ask_at(job, CHANCE_ABOVE, query, margin)


cdef inline bint race_arms(Sweep* sweep, const Job* job, double* chances, double* losses) noexcept nogil:
    """Race more than two arms, by the quickest method that holds."""
    if race_by_trapezoid(job.family, job.parameters, job.parameter_stride, sweep.size, job.minimize, chances, losses):
        return True
    if job.family == HURDLE and race_hurdles(
        job.parameters, job.parameter_stride, sweep.size, job.minimize, chances, losses
    ):
        return True
    return load_arms(sweep, job) and race(sweep, chances, losses)


cdef inline bint rank_task(Sweep* sweep, const Job* job) noexcept nogil:
    if sweep.size == 2:
        return ask_at(job, RANKS, query_about(job, 0, 1, DIFFERENCE, job.out), 0)
    cdef double* loss = job.out + job.out_stride if job.with_prob else job.out
    return race_arms(sweep, job, job.out if job.with_prob else NULL, loss if job.with_loss else NULL)


cdef inline bint shifted_loss_task(Sweep* sweep, const Job* job) noexcept nogil:
    """The inputs are the arms' handicaps."""
    cdef Py_ssize_t i
    cdef double sign = -1 if job.minimize else 1
    if sweep.size == 2:
        return ask_at(job, RANKS, query_about(job, 0, 1, DIFFERENCE, job.out), sign * (job.inputs[1] - job.inputs[0]))
    if not load_arms(sweep, job):
        return False
    for i in range(sweep.size):
        place(&sweep.arms[i], translation(-job.inputs[i]))
    return race(sweep, NULL, job.out)


cdef inline bint value_remaining_task(Sweep* sweep, const Job* job) noexcept nogil:
    """The inputs are the arms' chances to be best. Of arms that tie within rounding, the first is the champion."""
    cdef Py_ssize_t champion = 0, i
    cdef PairQuery lift
    for i in range(sweep.size):
        if job.inputs[i] > job.inputs[champion] + 1e-12:
            champion = i
    if job.inputs[champion] >= job.level:
        job.out[0] = 0
        return True
    if sweep.size == 2:
        lift = query_about(job, champion, 1 - champion, LIFT, job.out)
        return ask_at(job, QUANTILES, lift, 1 - job.level if job.minimize else job.level)
    cdef Contrast contrast = single_contrast(sweep, champion, LIFT)
    sweep.wants_tails = False
    job.out[0] = contrast_quantile(&contrast, job.level) if load_arms(sweep, job) else NAN
    return not isnan(job.out[0])


cdef inline bint beaten_task(Sweep* sweep, const Job* job) noexcept nogil:
    """The input is the index of the arm that may be beaten."""
    if not 0 <= job.inputs[0] < sweep.size:
        return False
    cdef Py_ssize_t arm = <Py_ssize_t>job.inputs[0]
    if sweep.size == 2:
        return ask_if_ahead(job, query_about(job, arm, 1 - arm, LIFT, job.out), job.margin)
    sweep.wants_tails = False
    if not load_arms(sweep, job):
        return False
    cdef Contrast contrast = single_contrast(sweep, arm, LIFT)
    job.out[0] = 1 - contrast_cdf(&contrast, job.margin)
    return not isnan(job.out[0])


cdef inline bint contrast_task(Sweep* sweep, const Job* job) noexcept nogil:
    """The inputs are the points at which the function is wanted."""
    cdef Contrast contrast = single_contrast(sweep, 0, job.kind)
    cdef PairQuery query = query_about(job, 0, 1, job.kind, job.out)
    cdef int k
    if job.function == QUANTILE:
        for k in range(job.points):
            query.x[k] = job.inputs[k * job.input_stride]
        ask(&job.queues[<int>QUANTILES], &query)
        return True
    if job.function != PDF:
        return ask_at(job, CHANCE_BELOW if job.function == CDF else CHANCE_ABOVE, query, job.inputs[0])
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


cdef inline double point_estimate(const Job* job, Py_ssize_t i) noexcept nogil:
    """The arm's mean, or for a Student's t that has none, its median. An inverse Gamma's is that of its data."""
    cdef double first = job.parameters[i], second = job.parameters[i + job.parameter_stride]
    if job.family == BETA:
        return first / (first + second)
    if job.family == GAMMA:
        return first / second
    if job.family == INVERSE_GAMMA:
        return second / first
    if job.family == HURDLE:
        return hurdle_mean(job.parameters + i, job.parameter_stride)
    return second if job.family == STUDENT_T else first


cdef inline bint summary_task(Sweep* sweep, const Job* job) noexcept nogil:
    """Write all FIELDS for each arm."""
    cdef double tail = (1 - job.level) / 2
    cdef Py_ssize_t stride = job.out_stride, control = job.control, i
    cdef double* out = job.out
    cdef PairQuery interval, lift
    cdef int field
    if sweep.size == 2:
        ask_at(job, RANKS, query_about(job, 0, 1, DIFFERENCE, out + PROB_BEST * stride), 0)
    elif not race_arms(sweep, job, out + PROB_BEST * stride, out + LOSS * stride):
        return False
    for i in range(sweep.size):
        out[MEAN * stride + i] = point_estimate(job, i)
        interval = query_about(job, i, i, MARGINAL, out + LOW * stride + i)
        interval.x[0], interval.x[1] = tail, 1 - tail
        ask(&job.queues[<int>INTERVAL], &interval)
        if control < 0 or i == control:
            for field in range(<int>BEATS_CONTROL, <int>FIELDS):
                out[field * stride + i] = NAN
            continue
        if sweep.size > 2:
            ask_if_ahead(job, query_about(job, control, i, DIFFERENCE, out + BEATS_CONTROL * stride + i), 0)
        lift = query_about(job, control, i, LIFT, out + LIFT_MEDIAN * stride + i)
        lift.x[0], lift.x[1], lift.x[2] = 0.5, tail, 1 - tail
        ask(&job.queues[<int>QUANTILES], &lift)
    return True


cdef inline void copy_chances(const Job* job, double* out, Py_ssize_t step) noexcept nogil:
    """Fill in BEATS_CONTROL for two arms, where one beats the control just when it is the best."""
    cdef Py_ssize_t row
    out += 1 - job.control
    for row in range(job.row):
        out[row * step + BEATS_CONTROL * job.out_stride] = out[row * step + PROB_BEST * job.out_stride]


cdef inline Py_ssize_t each_experiment(Task task, Sweep* sweep, Job* job, Py_ssize_t rows, Steps steps) noexcept nogil:
    """Run the task on `rows` experiments, moving the job's pointers on by `steps` after each.

    It returns the first experiment that has no answer, or -1.
    """
    cdef QueryQueue[<int>GOALS] queues
    cdef QueryQueue* queue
    cdef double* out = job.out
    cdef int goal
    for goal in range(<int>GOALS):
        queue = &queues[goal]
        open_queue(queue, <Goal>goal, job.family, job.parameter_stride, sweep)
        queue.parameter_step, queue.out_step, queue.field_step = steps.parameters, steps.out, job.out_stride
    queue = &queues[<int>RANKS]
    queue.with_chances, queue.with_losses, queue.minimize = job.with_prob, job.with_loss, job.minimize
    queues[<int>QUANTILES].points = job.points
    queues[<int>INTERVAL].points = 2
    job.queues = queues
    sweep.wants_tails = True

    job.row = 0
    while job.row < rows:
        job.rows = min(rows - job.row, LANES if task == rank_task and sweep.size == 2 else 1)
        if not task(sweep, job):
            break
        job.parameters += job.rows * steps.parameters
        job.inputs += job.rows * steps.inputs
        job.out += job.rows * steps.out
        job.row += job.rows

    cdef Py_ssize_t failed = job.row
    for goal in range(<int>GOALS):
        answer(&queues[goal])
        if queues[goal].failed >= 0:
            failed = min(failed, queues[goal].failed)
    if task == summary_task and sweep.size == 2 and job.control >= 0:
        copy_chances(job, out, steps.out)
    return failed if failed < rows else -1
