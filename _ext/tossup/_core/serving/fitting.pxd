# The posteriors of a linear bandit's arms, from their sums.
#
# An arm's intercept is its reward at the features' mean, and has the prior that it would have with no features. Its
# slopes have a prior worth `strength` average observations, which the arms' marginal likelihood sets: if the features
# say nothing, that grows until they are ignored. Everything here is in features that are standardised over all the
# arms' trials.

from libc.math cimport INFINITY, exp, log, sqrt

from tossup._core.models.statistics cimport Statistics, blanks, merge
from tossup._core.serving.moments cimport add_moments, origin_at
from tossup._core.serving.priors cimport NOISE_WORTH, student_t_prior
from tossup._core.serving.regression cimport Shape, explained, factorise, invert, multiply
from tossup._core.serving.tally cimport REAL_WIDTH, Tally, per_trial, with_largest
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    STRENGTHS = 9  # that are tried
    SHARED_MATRICES = 4
    SHARED_VECTORS = 5


cdef struct Fit:
    Shape shape
    Py_ssize_t arms
    double prior[4]  # on an arm's mean reward, as for `student_t_prior`
    double strength
    # For each arm. The covariance is in units of the noise's variance, and the intercept is from the prior's mean.
    double* covariances
    double* means
    double* noises
    double* trials
    double* residuals  # under each of the strengths
    # Shared.
    double* centre
    double* per_scale  # 0 for a feature that has not varied
    double* correlations
    double* scratch


cdef inline Py_ssize_t fit_doubles(Shape shape, Py_ssize_t arms) noexcept nogil:
    return ((arms + SHARED_MATRICES) * shape.size + arms + SHARED_VECTORS) * shape.pitch + (2 + STRENGTHS) * arms


cdef inline Fit fit_in(double* storage, Shape shape, Py_ssize_t arms) noexcept nogil:
    cdef Fit fit
    cdef Py_ssize_t matrix = shape.size * shape.pitch
    fit.shape, fit.arms, fit.covariances, fit.means = shape, arms, storage, storage + arms * matrix
    fit.centre = fit.means + arms * shape.pitch
    fit.per_scale, fit.correlations = fit.centre + shape.pitch, fit.centre + 2 * shape.pitch
    fit.scratch = fit.correlations + matrix
    fit.noises = fit.scratch + (SHARED_MATRICES - 1) * matrix + (SHARED_VECTORS - 2) * shape.pitch
    fit.trials, fit.residuals = fit.noises + arms, fit.noises + 2 * arms
    return fit


cdef inline void standardise(const Fit* fit, const double* x, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(fit.shape.pitch):
        out[i] = (x[i] - fit.centre[i]) * fit.per_scale[i]


cdef inline double centre_from(const Fit* fit, const double* moments, Py_ssize_t i) noexcept nogil:
    return (fit.centre[i] - moments[origin_at(fit.shape) + i]) * (i > 0)


cdef inline void standardise_sums(const Fit* fit, const double* moments, double share, double* out) noexcept nogil:
    """That share of their sum of u u'."""
    cdef Py_ssize_t pitch = fit.shape.pitch, i, j
    cdef const double* sums = moments + pitch
    cdef double centre, lead
    for i in range(fit.shape.size):
        centre = centre_from(fit, moments, i)
        lead = sums[i] - sums[0] * centre
        for j in range(pitch):
            out[i * pitch + j] = share * fit.per_scale[i] * fit.per_scale[j] * (
                (sums[i * pitch + j] - centre * sums[j]) - lead * centre_from(fit, moments, j))
        for j in range(i):
            out[i * pitch + j] = out[j * pitch + i]


cdef inline double describe_features(Fit* fit, const double* rows, Py_ssize_t width) noexcept nogil:
    """Their means, scales and correlations, of which the last are drawn towards 0 while trials are few."""
    cdef Py_ssize_t size = fit.shape.size, pitch = fit.shape.pitch, arm, i
    cdef double* moments = fit.scratch
    cdef const double* sums = moments + pitch
    cdef double trials, mean, square, variance
    for i in range(origin_at(fit.shape) + pitch):
        moments[i] = 0
    for arm in range(fit.arms):
        add_moments(moments, rows + arm * width + REAL_WIDTH, 1, fit.shape)
    trials = larger(sums[0], 1e-100)
    fit.centre[0], fit.per_scale[0] = 0, 1
    for i in range(1, size):
        mean, square = sums[i] / trials, sums[i * pitch + i] / trials
        fit.centre[i], variance = moments[origin_at(fit.shape) + i] + mean, square - mean * mean
        fit.per_scale[i] = 1 / sqrt(variance) if variance > 1e-11 * square + 1e-28 * fit.centre[i] ** 2 + 1e-200 else 0
    standardise_sums(fit, moments, 1 / (trials + size), fit.correlations)
    for i in range(size):
        fit.correlations[i] = fit.correlations[i * pitch] = 0
        fit.correlations[i * pitch + i] = (i > 0) * (1 + 1e-9)
    return trials


cdef inline double load_arm_sums(
    const Fit* fit, const double* row, double trials, double* gram, double* target
) noexcept nogil:
    """Pending trials are taken to be like the rest. Returns the rewards' squares, about the prior's mean."""
    cdef const Tally* tally = <const Tally*>row
    cdef const double* moments = row + REAL_WIDTH
    cdef const double* sums = moments + fit.shape.pitch
    cdef Statistics rewards = per_trial(with_largest(tally, tally.largest), trials)
    cdef double share = trials / sums[0] if sums[0] > 0 else 0, rounding
    cdef Py_ssize_t i
    standardise_sums(fit, moments, share, gram)
    for i in range(fit.shape.pitch):
        target[i] = (moments[i] - centre_from(fit, moments, i) * moments[0]) * fit.per_scale[i] - fit.prior[1] * gram[i]
    for i in range(1, fit.shape.size):  # so that rounding in the sums cannot leave a direction with negative precision
        rounding = 1e-12 * share * sums[i * fit.shape.pitch + i] * fit.per_scale[i] * fit.per_scale[i]
        gram[i * fit.shape.pitch + i] += rounding
    gram[0] += fit.prior[2]
    merge(&rewards, Statistics(blanks(rewards), 0, 0, 0))
    return rewards.squares + rewards.events * (rewards.mean - fit.prior[1]) ** 2


cdef inline double solve(
    const Fit* fit, const double* gram, const double* target, double strength, double* factors, double* work
) noexcept nogil:
    """Factorise the precision, and return its log determinant less the prior's."""
    cdef Py_ssize_t i
    for i in range(fit.shape.size * fit.shape.pitch):
        factors[i] = gram[i] + strength * fit.correlations[i]
    for i in range(fit.shape.pitch):
        work[i] = target[i]
    return factorise(factors, work, fit.shape) - (fit.shape.size - 1) * log(strength)


cdef inline double choose_strength(Fit* fit, const double* rows, Py_ssize_t width, double trials) noexcept nogil:
    """Set it to its posterior mean on a log scale, and return the share of the rewards' variance that is then noise."""
    cdef Py_ssize_t pitch = fit.shape.pitch, matrix = fit.shape.size * pitch, arm
    cdef double* gram = fit.scratch
    cdef double* target = gram + 3 * matrix
    cdef double[STRENGTHS] logs, noise
    cdef double least = log(0.25), step = (log(100 * (trials + 1)) - least) / (STRENGTHS - 1)
    cdef double squares, df, rest, residual, weight, weights = 1, top = -INFINITY, total = 0, mean = 0, share = 0
    cdef int k
    for k in range(STRENGTHS):
        logs[k], noise[k] = 0, 1
    for arm in range(fit.arms):
        squares = load_arm_sums(fit, rows + arm * width, fit.trials[arm], gram, target)
        rest = squares - target[0] * target[0] / gram[0]  # with no features
        weight = fit.trials[arm] * smaller(NOISE_WORTH * rest / fit.prior[3], 1)
        weights += weight
        for k in range(STRENGTHS):
            logs[k] -= solve(fit, gram, target, exp(least + k * step), gram + matrix, target + pitch) / 2
            residual = larger(squares - explained(gram + matrix, target + pitch, fit.shape), 0)
            fit.residuals[arm * STRENGTHS + k] = residual
            noise[k] += weight * residual / rest if weight > 0 else 0
    for k in range(STRENGTHS):
        noise[k] /= weights
        squares, df = fit.prior[3] * noise[k], fit.prior[0]
        for arm in range(fit.arms):
            rest = fit.residuals[arm * STRENGTHS + k] + squares
            logs[k] += (df * log(squares) - (df + fit.trials[arm]) * log(rest)) / 2
        top = larger(top, logs[k])
    for k in range(STRENGTHS):
        weight = exp(logs[k] - top)
        total, mean, share = total + weight, mean + weight * k, share + weight * noise[k]
    fit.strength = exp(least + step * mean / total)
    return share / total


cdef inline void refit(Fit* fit, const double* rows, Py_ssize_t width) noexcept nogil:
    """`fit.trials` must hold each arm's settled trials."""
    cdef Py_ssize_t pitch = fit.shape.pitch, matrix = fit.shape.size * pitch, arm
    cdef double* gram = fit.scratch
    cdef double* factors = gram + matrix
    cdef double* target = gram + 3 * matrix
    cdef double squares
    student_t_prior(rows, fit.trials, fit.arms, width, fit.prior)
    cdef double noise = choose_strength(fit, rows, width, describe_features(fit, rows, width))
    for arm in range(fit.arms):
        squares = load_arm_sums(fit, rows + arm * width, fit.trials[arm], gram, target)
        solve(fit, gram, target, fit.strength, factors, target + pitch)
        squares = larger(squares - explained(factors, target + pitch, fit.shape), 0)
        squares += noise * fit.prior[3]
        fit.noises[arm] = sqrt(squares / (fit.trials[arm] + fit.prior[0]))
        invert(factors, fit.shape, gram + 2 * matrix, fit.covariances + arm * matrix)
        multiply(fit.covariances + arm * matrix, target, fit.shape, fit.means + arm * pitch)
