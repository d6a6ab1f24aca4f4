# The posteriors of a linear bandit's arms, from their sums.
#
# An arm's intercept is its reward at the features' mean, and has the prior that it would have with no features. Its
# slopes have a normal prior about 0, whose strength is the number of average observations that it is worth. The arms'
# marginal likelihood sets one shared strength: if the features say nothing, that grows until they are ignored. Then
# `screening` lowers it for each slope that may yet matter. Everything here is in standardised features.
#
# This file has the storage and the steps of a fit. `refitting` takes the steps in order.

from libc.math cimport INFINITY, exp, log, sqrt

from tossup._core.models.statistics cimport Statistics, trials_without_events, merge
from tossup._core.serving.moments cimport add_moments, origin_at
from tossup._core.serving.priors cimport NOISE_WORTH, student_t_prior
from tossup._core.serving.regression cimport Shape, dot, explained, factorise, invert, multiply
from tossup._core.serving.screening cimport screen_slopes
from tossup._core.serving.spreads cimport first_origin, indicator_step
from tossup._core.serving.standardising cimport (
    Scaling, centre_from_origin, find_correlations, find_scaling, standardise_sums
)
from tossup._core.serving.arm_statistics cimport REAL_WIDTH, ArmStatistics, per_trial, with_largest
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    CANDIDATES = 9  # the shared strengths that are tried, evenly spaced on a log scale


cdef struct RewardPrior:
    # On an arm's mean reward and its noise, in the order of `student_t_prior`.
    double df, mean, worth, squares


cdef struct Basis:
    # What an arm's coefficients are measured from.
    Scaling scaling
    RewardPrior prior


cdef struct Search:
    # For the shared strength. The arrays have an entry for each candidate.
    double least, step  # of the candidates' logs
    double log_likelihoods[CANDIDATES]
    double unexplained[CANDIDATES]  # the weighted sum over arms of the share of the rewards' variance that is noise
    double weights  # the sum of those weights
    double squares, centred_squares, weight  # of the arm in hand: about the prior's mean, about its own, and its weight
    double strength, noise_share  # the result


cdef struct Fit:
    Shape shape
    Py_ssize_t arms
    # A fit replaces the arms one at a time. The first `replaced` are on the next basis, and the rest on the current.
    Basis current, next
    Py_ssize_t replaced
    Search search
    double* correlations  # of the features, on the newest basis
    double* steps  # of each standardised feature that is an indicator, or else 0; on the newest basis too
    # For each arm. Variances are in units of the noise's, and the intercept is measured from the prior's mean.
    double* covariances
    double* means
    double* root_strengths  # the square root of each slope's prior strength
    double* noises
    double* trials  # the settled trials that the posterior has taken in
    double* recorded  # the trials that the moments hold, each worth what was seen of its slot. The caller sets them
    double* usual_variances  # the slopes' part of a prediction's variance, averaged over the visitors
    double* searched_trials  # the settled trials when the search read the arm
    double* residuals  # the sum of their squares, under each candidate
    # Workspace.
    double* pooled  # the moments of all the arms together
    double* gram  # one arm's sum of z z', where z is a standardised vector
    double* target  # and its sum of reward * z
    double* factors
    double* spare_matrix
    double* spare_vector


cdef inline double* take(double* storage, Py_ssize_t* used, Py_ssize_t doubles) noexcept nogil:
    used[0] += doubles
    return storage + used[0] - doubles if storage != NULL else NULL


cdef inline Py_ssize_t lay_out(Fit* fit, double* storage, Shape shape, Py_ssize_t arms) noexcept nogil:
    """Point the fit into zeroed storage, and return the doubles that it takes. With NULL, this only counts them."""
    cdef Py_ssize_t pitch = shape.pitch, matrix = shape.size * pitch, used = 0
    fit.shape, fit.arms, fit.replaced = shape, arms, 0
    fit.covariances = take(storage, &used, arms * matrix)
    fit.means = take(storage, &used, arms * pitch)
    fit.current.scaling.centre = take(storage, &used, pitch)
    fit.current.scaling.per_scale = take(storage, &used, pitch)
    fit.next.scaling.centre = take(storage, &used, pitch)
    fit.next.scaling.per_scale = take(storage, &used, pitch)
    fit.root_strengths = take(storage, &used, arms * pitch)
    fit.correlations = take(storage, &used, matrix)
    fit.steps = take(storage, &used, pitch)
    fit.gram = take(storage, &used, matrix)
    fit.factors = take(storage, &used, matrix)
    fit.pooled = take(storage, &used, origin_at(shape) + pitch)
    fit.spare_matrix = fit.pooled  # which is finished with before this is needed
    fit.target = take(storage, &used, pitch)
    fit.spare_vector = take(storage, &used, pitch)
    # These are not whole lanes, so they come last.
    fit.noises = take(storage, &used, arms)
    fit.trials = take(storage, &used, arms)
    fit.recorded = take(storage, &used, arms)
    fit.usual_variances = take(storage, &used, arms)
    fit.searched_trials = take(storage, &used, arms)
    fit.residuals = take(storage, &used, arms * CANDIDATES)
    return used


cdef inline const Basis* basis_of(const Fit* fit, Py_ssize_t arm) noexcept nogil:
    return &fit.next if arm < fit.replaced else &fit.current


cdef inline void forget(Fit* fit) noexcept nogil:
    """Make it the fit to no data, in which the arms are alike and no feature has varied."""
    cdef Py_ssize_t pitch = fit.shape.pitch, arm, i
    fit.replaced = 0
    student_t_prior(NULL, NULL, 0, 0, <double*>&fit.current.prior)
    for i in range(pitch):
        fit.current.scaling.centre[i] = fit.current.scaling.per_scale[i] = 0
    fit.current.scaling.per_scale[0], fit.current.scaling.has_constants = 1, True
    for arm in range(fit.arms):
        fit.covariances[arm * fit.shape.size * pitch] = 1 / fit.current.prior.worth
        fit.means[arm * pitch] = fit.trials[arm] = fit.usual_variances[arm] = 0
        fit.noises[arm] = 1


cdef inline void pool_arm(Fit* fit, const double* row, bint is_first) noexcept nogil:
    cdef Py_ssize_t i
    if is_first:
        for i in range(origin_at(fit.shape) + fit.shape.pitch):
            fit.pooled[i] = 0
    add_moments(fit.pooled, row + REAL_WIDTH, 1, fit.shape)


cdef inline void find_basis(Fit* fit, const double* rows, Py_ssize_t width, const double* trials) noexcept nogil:
    """Set the next basis, once every arm is pooled."""
    cdef const double* origin = first_origin(rows, fit.arms, width, fit.shape)
    cdef Py_ssize_t i
    student_t_prior(rows, trials, fit.arms, width, <double*>&fit.next.prior)
    find_scaling(&fit.next.scaling, fit.pooled, fit.shape)
    find_correlations(&fit.next.scaling, fit.pooled, fit.shape, fit.spare_vector, fit.correlations)
    for i in range(1, fit.shape.size):
        fit.steps[i] = 0
        if origin != NULL:
            fit.steps[i] = fit.next.scaling.per_scale[i] * indicator_step(
                rows, fit.arms, width, fit.shape, i, origin[i])


cdef inline double load_arm(Fit* fit, Py_ssize_t arm, const double* row, double trials) noexcept nogil:
    """Set `gram` and `target`, with the intercept's prior. Returns the rewards' squares, about the prior's mean."""
    cdef const ArmStatistics* stats = <const ArmStatistics*>row
    cdef const double* moments = row + REAL_WIDTH
    cdef const double* sums = moments + fit.shape.pitch
    cdef const double* per_scale = fit.next.scaling.per_scale
    cdef double* centre = fit.spare_vector
    cdef RewardPrior prior = fit.next.prior
    cdef Statistics rewards = per_trial(with_largest(stats, stats.largest), trials)
    # Pending trials are taken to be like the rest. The moments count fewer trials than the statistics if some were
    # outliers.
    cdef double settled_share = trials / fit.recorded[arm] if fit.recorded[arm] > 0 else 0
    cdef Py_ssize_t i, diagonal
    centre_from_origin(&fit.next.scaling, moments, fit.shape, centre)
    standardise_sums(&fit.next.scaling, moments, centre, settled_share, fit.shape, fit.gram)
    for i in range(fit.shape.pitch):
        fit.target[i] = (moments[i] - centre[i] * moments[0]) * per_scale[i] - prior.mean * fit.gram[i]
    for i in range(1, fit.shape.size):  # so that rounding in the sums cannot leave a direction with negative precision
        diagonal = i * fit.shape.pitch + i
        fit.gram[diagonal] += 1e-12 * settled_share * sums[diagonal] * per_scale[i] * per_scale[i]
    fit.gram[0] += prior.worth
    merge(&rewards, Statistics(trials_without_events(rewards), 0, 0, 0))
    return rewards.squares + rewards.events * (rewards.mean - prior.mean) ** 2


cdef inline double residual_without_slopes(const Fit* fit, double squares) noexcept nogil:
    """The loaded arm's sum of squared residuals, given what `load_arm` returned."""
    return larger(squares - fit.target[0] * fit.target[0] / fit.gram[0], 0)


cdef inline (double, double) solve(Fit* fit, double squares) noexcept nogil:
    """Factorise the precision that is in `factors`. Returns its log determinant, and the sum of squared residuals."""
    cdef Py_ssize_t i
    for i in range(fit.shape.pitch):
        fit.spare_vector[i] = fit.target[i]
    cdef double log_determinant = factorise(fit.factors, fit.spare_vector, fit.shape)
    return log_determinant, larger(squares - explained(fit.factors, fit.spare_vector, fit.shape), 0)


cdef inline void begin_search(Fit* fit) noexcept nogil:
    """The candidates run from a quarter of an observation, which is all but flat, to 100 times all the trials."""
    cdef Search* search = &fit.search
    cdef double trials = larger(fit.pooled[fit.shape.pitch], 0)
    cdef int k
    search.least = log(0.25)
    search.step = (log(100 * (trials + 1)) - search.least) / (CANDIDATES - 1)
    search.weights = 1  # as if one trial had shown that the features explain nothing
    for k in range(CANDIDATES):
        search.log_likelihoods[k], search.unexplained[k] = 0, 1


cdef inline void search_arm(Fit* fit, Py_ssize_t arm, const double* row, double trials) noexcept nogil:
    """Load an arm for `try_candidate`. One whose rewards have hardly varied says little of the noise's share."""
    cdef Search* search = &fit.search
    search.squares = load_arm(fit, arm, row, trials)
    search.centred_squares = residual_without_slopes(fit, search.squares)
    search.weight = trials * smaller(NOISE_WORTH * search.centred_squares / fit.next.prior.squares, 1)
    search.weights += search.weight
    fit.searched_trials[arm] = trials


cdef inline void try_candidate(Fit* fit, Py_ssize_t arm, int k) noexcept nogil:
    cdef Search* search = &fit.search
    cdef double log_strength = search.least + k * search.step, strength = exp(log_strength), log_determinant, residual
    cdef Py_ssize_t i
    for i in range(fit.shape.size * fit.shape.pitch):
        fit.factors[i] = fit.gram[i] + strength * fit.correlations[i]
    log_determinant, residual = solve(fit, search.squares)
    search.log_likelihoods[k] -= (log_determinant - (fit.shape.size - 1) * log_strength) / 2
    fit.residuals[arm * CANDIDATES + k] = residual
    if search.weight > 0:
        search.unexplained[k] += search.weight * residual / search.centred_squares


cdef inline void end_search(Fit* fit) noexcept nogil:
    """Set the shared strength to its posterior mean on a log scale, and the noise's share to its own."""
    cdef Search* search = &fit.search
    cdef double df = fit.next.prior.df, top = -INFINITY, total = 0, mean = 0, share = 0, squares, residual, weight
    cdef Py_ssize_t arm
    cdef int k
    for k in range(CANDIDATES):
        squares = fit.next.prior.squares * search.unexplained[k] / search.weights
        for arm in range(fit.arms):
            residual = fit.residuals[arm * CANDIDATES + k] + squares
            search.log_likelihoods[k] += (df * log(squares) - (df + fit.searched_trials[arm]) * log(residual)) / 2
        top = larger(top, search.log_likelihoods[k])
    for k in range(CANDIDATES):
        weight = exp(search.log_likelihoods[k] - top)
        total += weight
        mean += weight * k
        share += weight * search.unexplained[k] / search.weights
    search.strength, search.noise_share = exp(search.least + search.step * mean / total), share / total


cdef inline void replace_arm(Fit* fit, const double* row, double trials) noexcept nogil:
    """Give the next arm its posterior on the next basis. After the last arm, that basis is the current one."""
    cdef Py_ssize_t arm = fit.replaced, size = fit.shape.size, pitch = fit.shape.pitch, i, j
    cdef RewardPrior prior = fit.next.prior
    cdef double* covariance = fit.covariances + arm * size * pitch
    cdef double* roots = fit.root_strengths + arm * pitch
    cdef double squares = load_arm(fit, arm, row, trials)
    cdef double variance = (residual_without_slopes(fit, squares) + prior.squares) / (trials + prior.df)

    screen_slopes(fit.gram, fit.target, fit.steps, fit.shape, variance, prior.worth, fit.search.strength, roots)
    for i in range(size):
        roots[i] = sqrt(roots[i])
    for i in range(size):
        for j in range(pitch):
            fit.factors[i * pitch + j] = fit.gram[i * pitch + j] + roots[i] * roots[j] * fit.correlations[i * pitch + j]

    cdef double residual = solve(fit, squares)[1]
    invert(fit.factors, fit.shape, fit.spare_matrix, covariance)
    multiply(covariance, fit.target, fit.shape, fit.means + arm * pitch)
    fit.noises[arm] = sqrt((residual + fit.search.noise_share * prior.squares) / (trials + prior.df))
    fit.usual_variances[arm] = dot(covariance, fit.correlations, size * pitch)  # the trace of their product
    fit.trials[arm] = trials

    fit.replaced += 1
    if fit.replaced == fit.arms:
        fit.current, fit.next, fit.replaced = fit.next, fit.current, 0
