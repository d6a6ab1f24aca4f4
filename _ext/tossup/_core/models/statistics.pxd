# Sufficient statistics: one type serves conversions, counts, means and revenue.

from tossup._core.vecmath cimport larger


cdef struct Statistics:
    # `events` happened in `trials`, and their values have this mean and sum of squared deviations.
    # A success is an event of value 1. A trial with no event stands as a 0.
    double events, trials, mean, squares


cdef inline void merge(Statistics* total, Statistics more) noexcept nogil:
    """Chan, Golub and LeVeque's update, which keeps the variance's digits whatever the mean."""
    cdef double events = total.events + more.events, gap = more.mean - total.mean
    if gap != 0 and more.events > 0:
        total.squares += gap * (gap * total.events * (more.events / events))
        if more.events < total.events:  # measured from the heavier side, so that a light one costs no digits
            total.mean += gap * (more.events / events)
        else:
            total.mean = more.mean - gap * (total.events / events)
    total.events, total.trials, total.squares = events, total.trials + more.trials, total.squares + more.squares


cdef inline double trials_without_events(Statistics data) noexcept nogil:
    """The trials with no event. A late reward can reach a worker before the count of its trial does."""
    return larger(data.trials - data.events, 0)


cdef inline Statistics discounted(Statistics data, double weight) noexcept nogil:
    return Statistics(data.events * weight, data.trials * weight, data.mean, data.squares * weight)
