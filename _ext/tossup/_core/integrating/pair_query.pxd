# Queries about a pair of independent arms, and the queue in which they wait.
#
# Every query is about W = second - factor * first - shift. The difference is under d just when W < 0 for a shift of d.
# The lift over a positive arm is under r just when W < 0 for a factor of 1 + r.
#
# A query points at its arms' parameters, and at the place for its answer. query_queue.pyx answers it.

from tossup._core.family cimport Family
from tossup._core.integrating.contrast cimport Kind
from tossup._core.integrating.integrator cimport Sweep
from tossup._core.lanes cimport LANES


cdef extern from *:
    # A method answers only where it can keep to these.
    const double CHANCE_ERROR "2e-11"
    const double QUANTILE_ERROR "4e-8"  # in deviations
    # The sweep gives infinity from near here, so larger quantiles are left to it.
    const double LARGEST_QUANTILE "1e240"


cdef enum:
    MOST_POINTS = 3  # a median and an interval, which share most of their work


cdef enum Goal:
    RANKS  # both arms' chances and losses, once the first is raised by `x`
    CHANCE_BELOW  # that the contrast is under `x`
    CHANCE_ABOVE
    QUANTILES  # of the contrast, at the probabilities `x`
    INTERVAL  # of the first arm alone, between the probabilities `x`, which are as far from each end
    GOALS  # how many there are


cdef struct PairQuery:
    const double* first  # the pivot's parameters
    const double* second
    Kind kind
    double x[MOST_POINTS]
    double* out
    Py_ssize_t row  # the experiment, which is reported if there is no answer
    int rows  # how many consecutive experiments it is asked of, each in a lane


cdef struct QueryQueue:
    # Queries with one goal, which wait until there are enough to fill the lanes.
    Goal goal
    Family family
    Py_ssize_t stride  # between an arm's parameters
    Py_ssize_t parameter_step, out_step  # between experiments
    Py_ssize_t field_step  # between the answers to one query
    int points  # how many values of `x` each query has
    bint with_chances, with_losses, minimize  # the options of RANKS
    Sweep* sweep  # with room for two arms
    Py_ssize_t failed  # the first row that had no answer, or -1
    int count, lanes  # the queries that are waiting, and the sum of their rows
    PairQuery waiting[LANES]


cdef struct PairResult:
    # The answer to a query about W.
    double below, above  # P(W < 0), and the rest
    double first_loss, second_loss  # the means of W's positive and negative parts


cdef inline void open_queue(
    QueryQueue* queue, Goal goal, Family family, Py_ssize_t stride, Sweep* sweep
) noexcept nogil:
    """Start an empty queue. The caller then sets any steps and options that its queries use."""
    queue.goal, queue.family, queue.stride, queue.sweep = goal, family, stride, sweep
    queue.count = queue.lanes = 0
    queue.failed = -1
    queue.points = 1
    queue.parameter_step = queue.out_step = queue.field_step = 0
    queue.with_chances = queue.with_losses = queue.minimize = False


cdef inline void advance(PairQuery* query, const QueryQueue* queue) noexcept nogil:
    """Point the query at the next of its experiments."""
    query.first += queue.parameter_step
    query.second += queue.parameter_step
    query.out += queue.out_step
    query.row += 1
