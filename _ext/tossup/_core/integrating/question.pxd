# What may be asked of a pair of independent arms.

from tossup._core.family cimport Family
from tossup._core.integrating.contrast cimport Kind
from tossup._core.integrating.integrator cimport Sweep
from tossup._core.lanes cimport LANES


cdef extern from *:
    """
    #define TOSSUP_CHANCE_ERROR 2e-11
    #define TOSSUP_QUANTILE_ERROR 4e-8
    """
    # A method answers only where it can keep to these.
    const double CHANCE_ERROR "TOSSUP_CHANCE_ERROR"
    const double QUANTILE_ERROR "TOSSUP_QUANTILE_ERROR"  # in deviations


cdef enum:
    MOST_POINTS = 3  # a median and an interval, which share most of their work


cdef enum Goal:
    RANKS  # both arms' chances and losses, once the first is raised by `x`
    CHANCE_BELOW  # that the contrast is under `x`
    CHANCE_ABOVE
    QUANTILES  # of the contrast, at the probabilities `x`
    INTERVAL  # of the first arm alone, between the probabilities `x`, which are as far from each end
    GOALS


cdef struct Question:
    const double* first  # the pivot's parameters
    const double* second
    Kind kind
    double x[MOST_POINTS]
    double* out
    Py_ssize_t row
    int rows  # the consecutive experiments of which it is asked, each in a lane


cdef struct Questions:
    # Those with one goal that are waiting for their lanes to fill.
    Goal goal
    Family family
    Py_ssize_t stride  # between an arm's parameters
    Py_ssize_t parameter_step, out_step  # between experiments
    Py_ssize_t field_step  # between the answers to one question
    int points  # of QUANTILES
    bint with_chances, with_losses, minimize  # of RANKS
    Sweep* sweep  # with room for two arms
    Py_ssize_t failed  # the first row that had no answer, or -1
    int count, lanes
    Question waiting[LANES]


cdef struct Race:
    # Of W = second - factor * first - shift.
    double below, above  # P(W < 0), and the rest
    double first_loss, second_loss  # the means of W's positive and negative parts


cdef inline void advance(Question* question, const Questions* questions) noexcept nogil:
    """To the next experiment of which it is asked."""
    question.first += questions.parameter_step
    question.second += questions.parameter_step
    question.out += questions.out_step
    question.row += 1
