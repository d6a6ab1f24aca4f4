# The one route from a prior and sufficient statistics to a posterior.

from libc.math cimport hypot, sqrt

from tossup._core.family cimport BETA, GAMMA, HURDLE, NORMAL, Family
from tossup._core.models.statistics cimport Statistics, trials_without_events, merge
from tossup._core.vecmath cimport larger


cdef enum:
    MOST_PARAMETERS = 4  # of a prior or a posterior


cdef inline void update_beta(const double* prior, Statistics data, double* posterior) noexcept nogil:
    """(a, b) to (a, b). The successes are the values' total."""
    cdef double successes = data.events * data.mean
    posterior[0], posterior[1] = prior[0] + successes, prior[1] + larger(data.trials - successes, 0)


cdef inline void update_gamma(const double* prior, Statistics data, double* posterior) noexcept nogil:
    """(shape, rate) to (shape, rate)."""
    posterior[0], posterior[1] = prior[0] + data.events * data.mean, prior[1] + data.trials


cdef inline void update_normal(const double* prior, Statistics data, double* posterior) noexcept nogil:
    """(loc, scale) to (loc, scale), taking the values' sample variance as known."""
    posterior[0], posterior[1] = prior[0], prior[1]
    merge(&data, Statistics(trials_without_events(data), 0, 0, 0))
    if data.events == 0:
        return
    cdef double error = sqrt(data.squares / (data.events - 1) / data.events)
    cdef double scale = 1 / hypot(1 / prior[1], 1 / error)
    cdef Statistics both = Statistics((scale / prior[1]) ** 2, 0, prior[0], 0)
    merge(&both, Statistics((scale / error) ** 2, 0, data.mean, 0))
    posterior[0], posterior[1] = both.mean, scale


cdef inline void update_student_t(const double* prior, Statistics data, double* posterior) noexcept nogil:
    """(df, loc, n, squares) to (df, loc, scale, n). The normal-inverse-Gamma prior acts as n earlier values."""
    cdef Statistics both = Statistics(prior[2], 0, prior[1], prior[3])
    merge(&data, Statistics(trials_without_events(data), 0, 0, 0))
    merge(&both, data)
    cdef double df = prior[0] + data.events
    posterior[0], posterior[1], posterior[3] = df, both.mean, both.events
    posterior[2] = sqrt(both.squares / df / both.events)


cdef inline void update_hurdle(const double* prior, Statistics data, double* posterior) noexcept nogil:
    """(a, b, typical order) to (a, b, shape, scale). The prior is worth two orders of exponential spread."""
    cdef double df = larger(data.events - 1, 0), mean = data.mean if data.events else 1
    # The orders, over their squared coefficient of variation, which is shrunk towards 1.
    cdef double information = data.events * (df + 2) / (data.squares / mean / mean + 2)
    update_beta(prior, Statistics(data.events, data.trials, 1, 0), posterior)
    posterior[2], posterior[3] = 3 + information, 2 * prior[2] + information * mean


cdef inline void update(Family family, const double* prior, Statistics data, double* posterior) noexcept nogil:
    if family == BETA:
        update_beta(prior, data, posterior)
    elif family == GAMMA:
        update_gamma(prior, data, posterior)
    elif family == NORMAL:
        update_normal(prior, data, posterior)
    elif family == HURDLE:
        update_hurdle(prior, data, posterior)
    else:
        update_student_t(prior, data, posterior)
