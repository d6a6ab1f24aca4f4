from tossup._core.family cimport Family
from tossup._core.integrating.contrast cimport Kind
from tossup._core.integrating.integrator cimport Sweep
from tossup._core.lanes cimport LANES


cdef enum Goal:
    RANKS  # both arms' chances and losses, once the first is raised by `x`
    CHANCE_BELOW  # that the contrast is under `x`
    CHANCE_ABOVE
    QUANTILE_AT  # the probability `x`


cdef struct Question:
    const double* first  # the pivot's parameters
    const double* second  # the same, for a marginal
    Kind kind
    double x
    double* out
    Py_ssize_t row
    int rows  # the consecutive experiments of which it is asked, each in a lane


cdef struct Questions:
    Goal goal
    Family family
    bint negated
    Py_ssize_t stride  # between an arm's parameters
    Py_ssize_t parameter_step, out_step  # between experiments
    Py_ssize_t chances, losses  # for RANKS: where each goes from `out`, or -1
    Sweep* sweep  # with room for two arms
    Py_ssize_t failed  # the first row that had no answer, or -1
    int count, lanes
    Question waiting[LANES]


cdef void answer(Questions* questions) noexcept nogil


cdef inline Question* next_question(Questions* questions, int rows) noexcept nogil:
    """For the caller to fill in. It has its answer once the lanes are full, or after `answer`."""
    if questions.lanes + rows > LANES:
        answer(questions)
    questions.count, questions.lanes = questions.count + 1, questions.lanes + rows
    questions.waiting[questions.count - 1].rows = rows
    return &questions.waiting[questions.count - 1]
