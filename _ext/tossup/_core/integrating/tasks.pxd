# What each entry of `comparison` does for one experiment, and the loop that does it for them all.

from libc.math cimport NAN, isnan

from tossup._core.family cimport BETA, GAMMA, HURDLE, INVERSE_GAMMA, STUDENT_T, Family
from tossup._core.integrating.contrast cimport (
    CDF, DIFFERENCE, LIFT, MARGINAL, PDF, QUANTILE, Contrast, Function, Kind, contrast_cdf, contrast_pdf,
)
from tossup._core.integrating.integrator cimport Arm, Map, Sweep, load_arm, place
from tossup._core.integrating.lattice cimport race_on_lattice
from tossup._core.integrating.pearson cimport hurdle_mean
from tossup._core.integrating.quantile cimport contrast_quantile
from tossup._core.integrating.question cimport (
    CHANCE_ABOVE, CHANCE_BELOW, GOALS, INTERVAL, QUANTILES, RANKS, Goal, Question, Questions,
)
from tossup._core.integrating.questions cimport answer, ask, open_questions
from tossup._core.integrating.race cimport race
from tossup._core.integrating.revenue cimport race_revenues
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


cdef inline bint load_arms(Sweep* sweep, const Job* job) noexcept nogil:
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


cdef inline bint race_arms(Sweep* sweep, const Job* job, double* chances, double* losses) noexcept nogil:
    if race_on_lattice(job.family, job.parameters, job.parameter_stride, sweep.size, job.minimize, chances, losses):
        return True
    if job.family == HURDLE and race_revenues(
        job.parameters, job.parameter_stride, sweep.size, job.minimize, chances, losses
    ):
        return True
    return load_arms(sweep, job) and race(sweep, chances, losses)


cdef inline bint rank_task(Sweep* sweep, const Job* job) noexcept nogil:
    if sweep.size == 2:
        return ask_at(job, RANKS, about(job, 0, 1, DIFFERENCE, job.out), 0)
    cdef double* loss = job.out + job.with_prob * job.out_stride
    return race_arms(sweep, job, job.out if job.with_prob else NULL, loss if job.with_loss else NULL)


cdef inline bint shifted_loss_task(Sweep* sweep, const Job* job) noexcept nogil:
    cdef Py_ssize_t i
    cdef double sign = -1 if job.minimize else 1
    if sweep.size == 2:
        return ask_at(job, RANKS, about(job, 0, 1, DIFFERENCE, job.out), sign * (job.inputs[1] - job.inputs[0]))
    if not load_arms(sweep, job):
        return False
    for i in range(sweep.size):
        place(&sweep.arms[i], Map(1, 0, -job.inputs[i]))
    return race(sweep, NULL, job.out)


cdef inline bint value_remaining_task(Sweep* sweep, const Job* job) noexcept nogil:
    """The inputs are the arms' chances."""
    cdef Py_ssize_t champion = 0, i
    cdef Question lift
    for i in range(sweep.size):
        if job.inputs[i] > job.inputs[champion] + 1e-12:
            champion = i
    if job.inputs[champion] >= job.level:
        job.out[0] = 0
        return True
    if sweep.size == 2:
        lift = about(job, champion, 1 - champion, LIFT, job.out)
        return ask_at(job, QUANTILES, lift, 1 - job.level if job.minimize else job.level)
    cdef Contrast contrast = Contrast(sweep, champion, LIFT, 1, NULL)
    sweep.wants_tails = False
    job.out[0] = contrast_quantile(&contrast, job.level) if load_arms(sweep, job) else NAN
    return not isnan(job.out[0])


cdef inline bint beaten_task(Sweep* sweep, const Job* job) noexcept nogil:
    if sweep.size == 2 and job.inputs[0] in (0, 1):
        return ask_if_ahead(job, about(job, job.inputs[0] == 1, job.inputs[0] == 0, LIFT, job.out), job.level)
    sweep.wants_tails = False
    if not (0 <= job.inputs[0] < sweep.size and load_arms(sweep, job)):
        return False
    cdef Contrast contrast = Contrast(sweep, <Py_ssize_t>job.inputs[0], LIFT, 1, NULL)
    job.out[0] = 1 - contrast_cdf(&contrast, job.level)
    return not isnan(job.out[0])


cdef inline bint contrast_task(Sweep* sweep, const Job* job) noexcept nogil:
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
    cdef double tail = (1 - job.level) / 2
    cdef Py_ssize_t stride = job.out_stride, control = job.control, i
    cdef double* out = job.out
    cdef Question interval, lift
    cdef int field
    if sweep.size == 2:
        ask_at(job, RANKS, about(job, 0, 1, DIFFERENCE, out + PROB_BEST * stride), 0)
    elif not race_arms(sweep, job, out + PROB_BEST * stride, out + LOSS * stride):
        return False
    for i in range(sweep.size):
        out[MEAN * stride + i] = centre(job, i)
        interval = about(job, i, i, MARGINAL, out + LOW * stride + i)
        interval.x[0], interval.x[1] = tail, 1 - tail
        ask(&job.questions[<int>INTERVAL], &interval)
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


cdef inline Py_ssize_t each_experiment(Task task, Sweep* sweep, Job* job, Py_ssize_t rows, Steps steps) noexcept nogil:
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
