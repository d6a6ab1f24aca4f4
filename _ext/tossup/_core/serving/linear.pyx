"""The policy on a vector of features: each arm's reward is linear in them, and its score is normal.

The sums are the evidence. The posteriors follow them by rank-one updates, and are fitted afresh once they may have
drifted. A small model is one whose whole fit is within a request's budget. A large one is refitted over many requests,
which meanwhile choose from the posteriors that it has.
"""

import numpy as np

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cython cimport critical_section
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from tossup._core.serving.engine cimport Engine, slots_of, statistics_of
from tossup._core.serving.fitting cimport Basis, Fit, RewardPrior, basis_of, forget, lay_out
from tossup._core.serving.moments cimport add_vector, adopt_origin, origin_at
from tossup._core.serving.outliers cimport is_usual_for_arm, outlier_weight, widening_for_reward
from tossup._core.serving.positions cimport exposure_as_recorded
from tossup._core.serving.refitting cimport IDLE, Progress, continue_fit, fits_in_one_request, request_budget, start_fit
from tossup._core.serving.regression cimport (
    LANES, MOST_PITCH, Shape, add_outer, add_scaled, dot, multiply, quadratics, shape_for
)
from tossup._core.serving.requests cimport Update, Request, count_of, update_of_rewards, slate_request
from tossup._core.serving.spreads cimport first_origin
from tossup._core.serving.standardising cimport standardise, varies_a_constant
from tossup._core.serving.arm_statistics cimport REAL_WIDTH
from tossup._core.serving.thompson cimport set_centre
from tossup._core.vecmath cimport larger, smaller
from tossup._core.workspace cimport CACHE_LINE

cnp.import_array()

MOST_FEATURES = MOST_PITCH - LANES
cdef double MOST_FEATURE = 1e60
cdef double DRIFT = 0.05  # the share of the trials that may come, fade or settle between fits
cdef double MOST_BETWEEN = 4096  # the updates between fits, so that rounding cannot build up
cdef double MOST_LEVERAGE = 1e4  # a rank-one update loses as many digits as its leverage has
# If more than this share of the trials came since the last request, as after loading a state or a first batch, the old
# posteriors are not worth choosing from. Even a large model is then fitted at once.
cdef double MOST_NEWS = 0.75
# Visitors' variety explores an arm's slopes for free (Bastani, Bayati and Khosravi, 2021). So scores leave out this
# share of the slopes' variance at first, and half as much once the arm has had this many trials for each coefficient.
cdef double GREED = 0.9, YOUTH = 100
# That holds only in the directions in which visitors usually vary. Whatever variance a visitor has beyond this multiple
# of the average visitor's is of something new to the arm, and is explored in full.
cdef double USUAL_MULTIPLE = 2
# A line can predict a reward of 0 or less, so a visitor's appeal is kept within this factor of the average.
cdef double MOST_APPEAL = 10


cdef class Linear(Engine):
    cdef Shape shape
    cdef Fit fit
    cdef Progress progress
    cdef void* memory
    cdef double allowance  # the updates that may still come before the next fit starts. It is due at 0
    cdef double news  # the updates since the last request
    cdef uint64_t fitted_names  # a hash of the names of the fit's arms, in order
    cdef bint has_fit  # whether there are posteriors, however old
    cdef bint is_small
    cdef bint has_aged, was_replaced  # what has happened to the rows since the last request
    cdef bint is_unchanged  # whether the rows are as they were when the latest fit started
    cdef bint must_be_exact, must_stand_still  # what `be_exact` asks of the next request

    def __dealloc__(self):
        PyMem_Free(self.memory)

    def _set_features(self, Py_ssize_t features):
        cdef Shape shape = shape_for(features)
        if self.memory != NULL or not 0 < features <= MOST_FEATURES or (
            self.width != REAL_WIDTH + origin_at(shape) + shape.pitch
        ):
            raise ValueError("the arrays' shapes do not agree")
        self.shape = shape

    cdef int make_room(self, Py_ssize_t live) except -1:
        """With as many arms as before, the fit is kept. The next request finds out whether they are the same ones."""
        cdef Fit counted
        if self.memory != NULL and live == self.fit.arms:
            return 0
        cdef void* memory = PyMem_Calloc(lay_out(&counted, NULL, self.shape, live) * sizeof(double) + CACHE_LINE, 1)
        if memory == NULL:
            raise MemoryError
        PyMem_Free(self.memory)
        self.memory = memory
        lay_out(&self.fit, <double*>(<char*>memory + CACHE_LINE - <size_t>memory % CACHE_LINE), self.shape, live)
        self.has_fit, self.is_small, self.allowance = False, fits_in_one_request(&self.fit), 0
        return 0

    cdef void invalidate(self, bint is_replaced) noexcept:
        Engine.invalidate(self, is_replaced)
        self.has_aged = True
        if is_replaced:
            self.was_replaced = True
            self.call_for_fit()
        if is_replaced or self._half_life or self.is_waiting:
            self.is_unchanged = False

    cdef inline void call_for_fit(self) noexcept:
        self.allowance = smaller(self.allowance, 0)

    cdef void be_exact(self, bint is_firm) noexcept:
        """A firm call comes from a choice by key, so it does not make a large model pay for a fit."""
        if self.is_unchanged and self.progress.stage == IDLE:
            return
        if self.is_small:
            if is_firm or not self.has_given_probability:
                self.call_for_fit()
        elif not is_firm:
            self.must_be_exact, self.must_stand_still = not self.has_given_probability, self.has_given_probability

    cdef void note(self, Py_ssize_t arm, const Update* update, double weight, double settled) noexcept:
        cdef Py_ssize_t pitch = self.shape.pitch, offset = (arm + 1) * self.width + REAL_WIDTH
        cdef Py_ssize_t vectors = max(update.count, 1), i
        cdef double each = 1.0 / vectors, updates = larger(vectors, update.trials), reward, kept, trials, total
        cdef const double* x
        cdef double[MOST_PITCH] room
        self.allowance -= updates
        self.news += updates
        self.is_unchanged = False
        # Once a fit is due, a small model's posteriors will not be used again. A large one's will, if requests come.
        cdef bint is_followed = self.has_fit and arm < self.fit.arms and (
            self.allowance > (0 if self.is_small else -MOST_BETWEEN))
        for i in range(vectors):
            x = update.context + i * pitch
            reward = update.rewards[i] if update.count else 0
            kept = 1
            if not is_usual_for_arm(self.known + offset, x, self.shape):
                kept = self.weigh_unusual(arm, x, reward, update.is_late)
            trials, total = kept * weight * update.trials * each, kept * weight * reward
            add_vector(self.known + offset, x, trials, total, self.shape, room)
            if self.unsent != NULL:
                add_vector(self.unsent + offset, x, trials, total, self.shape, room)
            if is_followed:
                self.follow(arm, x, kept * settled * each, total)
        if is_followed:
            self.fit.trials[arm] += settled

    cdef double weigh_unusual(self, Py_ssize_t arm, const double* x, double reward, bint is_late) noexcept:
        """The share of its weight that a row keeps. Call this before the row is added."""
        cdef const double* rows = <double*>statistics_of(self, 0)
        cdef const double* origin = first_origin(rows, self.fit.arms, self.width, self.shape)
        cdef Py_ssize_t offset = (arm + 1) * self.width + REAL_WIDTH
        if origin == NULL:
            return 1
        # A late reward must be weighed as its trial was, when the reward was not known.
        cdef double widening = 1 if is_late else widening_for_reward(statistics_of(self, arm), reward)
        cdef double kept = outlier_weight(rows, self.fit.arms, self.width, self.shape, origin, x, widening)
        if kept < 1:  # empty moments would take the outlier as their origin, and round away the rows that follow it
            adopt_origin(self.known + offset, origin, self.shape)
            if self.unsent != NULL:
                adopt_origin(self.unsent + offset, origin, self.shape)
        return kept

    cdef inline void follow(self, Py_ssize_t arm, const double* x, double trials, double total) noexcept:
        """The Sherman-Morrison update. What it cannot take in calls for a fit."""
        cdef Py_ssize_t pitch = self.shape.pitch
        cdef const Basis* basis = basis_of(&self.fit, arm)
        cdef double* covariance = self.fit.covariances + arm * self.shape.size * pitch
        cdef double* mean = self.fit.means + arm * pitch
        cdef double[MOST_PITCH] z, gain
        if varies_a_constant(&basis.scaling, x, self.shape):
            self.call_for_fit()
        standardise(&basis.scaling, x, self.shape, z)
        multiply(covariance, z, self.shape, gain)
        cdef double leverage = trials * dot(gain, z, pitch), damping = 1 / (1 + leverage)
        if not 0 <= leverage < MOST_LEVERAGE:
            self.call_for_fit()
            return
        add_scaled(mean, gain, damping * (total - trials * (basis.prior.mean + dot(mean, z, pitch))), pitch)
        add_outer(covariance, gain, -damping * trials, self.shape, True)

    cdef uint64_t hash_names(self) noexcept:
        cdef uint64_t names = 0
        cdef Py_ssize_t arm
        for arm in range(self.fit.arms):
            names += self.arm_index.hashes[arm] * <uint64_t>(2 * arm + 1)  # odd, so no bits are lost
        return names

    cdef inline int bring_up_to_date(self) except -1:
        if self.has_aged or self.allowance <= 0 or self.progress.stage != IDLE or self.must_be_exact:
            self.work_on_fit()
        self.news = 0
        self.has_aged = self.was_replaced = self.must_be_exact = self.must_stand_still = False
        return 0

    cdef int work_on_fit(self) except -1:
        """Start a fit if one is due, and do this request's part of it."""
        cdef double* trials = self.posteriors.scores
        cdef double total = 0, missed = 0, gap
        cdef Py_ssize_t arm
        self.expose(trials)
        for arm in range(self.fit.arms):
            self.fit.recorded[arm] = exposure_as_recorded(
                statistics_of(self, arm).trials, slots_of(self, arm), self.totals.positions)
        if not self.has_fit or (self.was_replaced and self.fitted_names != self.hash_names()):
            forget(&self.fit)
            self.has_fit, self.fitted_names, self.progress.stage = True, self.hash_names(), IDLE
        elif self.must_stand_still:
            return 0

        for arm in range(self.fit.arms):
            gap = fabs(trials[arm] - self.fit.trials[arm])
            total += trials[arm]
            missed += gap
            if self.progress.stage == IDLE and gap > DRIFT * trials[arm] + 1:
                self.call_for_fit()

        cdef bint is_due = self.allowance <= 0
        cdef bint is_useless = is_due and larger(missed, self.news) > MOST_NEWS * total + self.fit.arms
        cdef bint is_urgent = self.must_be_exact or is_useless
        if is_urgent or (is_due and self.progress.stage == IDLE):
            start_fit(&self.fit, &self.progress)
            self.allowance, self.is_unchanged = smaller(larger(DRIFT * total, 1), MOST_BETWEEN), True

        cdef double budget = request_budget(&self.fit)
        if is_urgent or self.is_small:
            budget = INFINITY
        elif self.was_replaced:  # a sync has emptied the cache, so this request is slow already: it takes one step
            budget = 0
        continue_fit(&self.fit, &self.progress, <double*>statistics_of(self, 0), self.width, trials, budget)
        return 0

    cdef int derive(self, const double* context) except -1:
        self.bring_up_to_date()
        self.has_shares = False
        if self.fit.replaced:
            self.score_arms(0, self.fit.replaced, context)
        self.score_arms(self.fit.replaced, self.fit.arms, context)
        return 0

    cdef inline void score_arms(self, Py_ssize_t start, Py_ssize_t stop, const double* x) noexcept:
        """Set the scores of a range of arms that share a basis."""
        cdef const Basis* basis = basis_of(&self.fit, start)
        cdef Py_ssize_t pitch = self.shape.pitch, matrix = self.shape.size * pitch, arm, other
        cdef double* variances = self.posteriors.c
        cdef double* means = self.posteriors.scores
        cdef double youth = YOUTH * self.shape.size, trials, from_slopes, explored_for_free
        cdef double[MOST_PITCH] z
        standardise(&basis.scaling, x, self.shape, z)
        for arm in range(start, stop, 2):
            other = min(arm + 1, stop - 1)
            variances[arm], variances[other] = quadratics(
                self.fit.covariances + arm * matrix, self.fit.covariances + other * matrix, z, self.shape)
        for arm in range(start, stop):
            means[arm] = basis.prior.mean + dot(self.fit.means + arm * pitch, z, pitch)
        for arm in range(start, stop):
            trials = self.fit.trials[arm]
            from_slopes = larger(variances[arm] - 1 / (trials + basis.prior.worth), 0)
            explored_for_free = GREED * youth / (youth + trials) * smaller(
                from_slopes, USUAL_MULTIPLE * self.fit.usual_variances[arm])
            set_centre(
                &self.posteriors, arm, means[arm], self.fit.noises[arm] * sqrt(variances[arm] - explored_for_free))

    cdef double appeal(self, Py_ssize_t arm, const Update* update) noexcept:
        """The arm's predicted reward for the update's visitors, over that for the average visitor."""
        if not self.has_fit or arm >= self.fit.arms or (self.was_replaced and self.fitted_names != self.hash_names()):
            return 1
        cdef const Basis* basis = basis_of(&self.fit, arm)
        cdef Py_ssize_t pitch = self.shape.pitch, vectors = max(update.count, 1), i
        cdef const double* mean = self.fit.means + arm * pitch
        cdef double average = basis.prior.mean + mean[0], total = 0
        cdef double[MOST_PITCH] z
        if not average > 0:
            return 1
        for i in range(vectors):
            standardise(&basis.scaling, update.context + i * pitch, self.shape, z)
            total += smaller(larger((basis.prior.mean + dot(mean, z, pitch)) / average, 1 / MOST_APPEAL), MOST_APPEAL)
        return total / vectors

    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept:
        """In its place, the posterior's whole deviation."""
        out[0] = self.fit.noises[arm] * sqrt(self.posteriors.c[arm])

    cdef int read(self, x, double* out) except -1:
        """One vector of features, after a 1 and before the padding."""
        cdef Py_ssize_t features = self.shape.size - 1, faults = 0, i
        if not (
            cnp.PyArray_CheckExact(x) and cnp.PyArray_TYPE(x) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY_RO(x)
        ):
            x = self._as_features(x)
        if cnp.PyArray_NDIM(x) != 1 or cnp.PyArray_DIM(x, 0) != features or features < 1:
            raise ValueError(f"x must be a vector of {features} features, not of shape {x.shape}")
        for i in range(LANES):
            out[self.shape.pitch - LANES + i] = 0
        out[0] = 1
        memcpy(out + 1, cnp.PyArray_DATA(x), features * sizeof(double))
        for i in range(self.shape.pitch):
            faults += not fabs(out[i]) <= MOST_FEATURE
        if faults:
            i = np.argmin(np.abs(x) <= MOST_FEATURE)
            raise ValueError(f"feature {i} is {x[i]}; it must be finite, and within {MOST_FEATURE:g}")
        return 0

    def _posteriors(self, x):
        cdef double[MOST_PITCH] u
        self.read(x, u)
        return self.list_posteriors(u)

    def _allocation(self, x, among):
        cdef double[MOST_PITCH] u
        self.read(x, u)
        return self.select(Request(&u[0], slate_size=0, draws=0), among, None)[1]

    def _fitted(self):
        """A copy of the fit, in standardised features, by the names of its parts."""
        cdef Py_ssize_t size = self.shape.size, pitch = self.shape.pitch, live
        cdef double[:, :, ::1] covariances
        cdef double[:, ::1] means, root_strengths, correlations = np.empty((size, pitch))
        cdef double[::1] noises, centre = np.empty(pitch), per_scale = np.empty(pitch)
        cdef double reading = self.read_clock(self.is_timed)
        cdef RewardPrior prior
        while True:
            live = len(self.arms)
            covariances, noises = np.empty((live, size, pitch)), np.empty(live)
            means, root_strengths = np.empty((live, pitch)), np.empty((live, pitch))
            with critical_section(self):
                if self.arm_index.live != live:
                    continue
                self.catch_up(reading, True)
                self.be_exact(False)
                if self.progress.stage != IDLE:  # the arms must be on one basis
                    self.must_be_exact, self.must_stand_still = True, False
                self.bring_up_to_date()
                memcpy(&covariances[0, 0, 0], self.fit.covariances, live * size * pitch * sizeof(double))
                memcpy(&means[0, 0], self.fit.means, live * pitch * sizeof(double))
                memcpy(&root_strengths[0, 0], self.fit.root_strengths, live * pitch * sizeof(double))
                memcpy(&noises[0], self.fit.noises, live * sizeof(double))
                memcpy(&correlations[0, 0], self.fit.correlations, size * pitch * sizeof(double))
                memcpy(&centre[0], self.fit.current.scaling.centre, pitch * sizeof(double))
                memcpy(&per_scale[0], self.fit.current.scaling.per_scale, pitch * sizeof(double))
                prior = self.fit.current.prior
            return {
                "covariances": covariances.base[..., :size],
                "means": means.base[:, :size],
                "root_strengths": root_strengths.base[:, :size],
                "noises": noises.base,
                "correlations": correlations.base[:, :size],
                "centre": centre.base[:size],
                "per_scale": per_scale.base[:size],
                "prior_mean": prior.mean,
                "prior_worth": prior.worth,
            }

    def _learn_many(self, arm, xs, const double[::1] rewards not None, bint counted, when, position):
        cdef Py_ssize_t count = rewards.shape[0], i
        cdef double[:, ::1] vectors = np.zeros((count + 1, self.shape.pitch))
        for i in range(count):
            self.read(xs[i], &vectors[i, 0])
        cdef Update update = update_of_rewards(NULL, count, counted, &vectors[0, 0])
        if count:
            update.rewards = &rewards[0]
        self.learn(arm, &update, when, position)

    def update(self, arm, x, reward, *, bint counted=False, when=None, position=None):
        """Record one trial of an arm, and its reward.

        Parameters
        ----------
        arm : str or int
            The arm that was shown.
        x : array_like
            The features that it was shown with.
        reward, counted, when, position : various
            As for `Bandit.update`.
        """
        cdef double[MOST_PITCH] u
        cdef double value = self.reward_of(arm, reward)
        self.read(x, u)
        cdef Update update = update_of_rewards(&value, 1, counted, &u[0])
        self.learn(arm, &update, when, position)

    def update_counts(self, arm, x, *, trials=1, when=None, position=None):
        """Count impressions whose rewards are still to come, by `update` with `counted`.

        Parameters
        ----------
        arm, x : various
            As for `update`.
        trials : float
            How many had these features.
        when : float, optional
            The clock's reading at them, which by default is now.
        position : int, optional
            As for `Bandit.update`.
        """
        cdef double[MOST_PITCH] u
        cdef double count = count_of(arm, trials)
        self.read(x, u)
        cdef Update update = Update(
            trials=count, deferred=count, rewards=NULL, count=0, successes=0, is_late=False, may_precede_trials=False,
            context=&u[0])
        self.learn(arm, &update, when, position)

    def choose(self, x, *, among=None, key=None):
        """The arm to show now, by Thompson sampling.

        Parameters
        ----------
        x : array_like
            The features; or a row of them for each of many choices.
        among, key : optional
            As for `Bandit.choose`. Many choices take a list of keys.

        Returns
        -------
        str, int or list
            The arm's name, or a list of names.
        """
        cdef double[MOST_PITCH] u
        if not cnp.PyArray_CheckExact(x):
            x = self._as_features(x)
        if cnp.PyArray_NDIM(x) == 2:
            return self._for_each(Linear.choose, x, among, key)
        self.read(x, u)
        if among is None and key is None:
            return self.choose_one(u)
        return self.select(Request(&u[0], slate_size=1, draws=-1), among, key)[0][0]

    def choose_with_probability(self, x, *, among=None, key=None):
        """A choice, and the exact probability that it had, for `evaluate_policy`.

        Parameters
        ----------
        x, among, key : various
            As for `choose`.

        Returns
        -------
        arm : str, int or list
            The arm to show.
        probability : float or list
            Its share of `allocation`.
        """
        cdef double[MOST_PITCH] u
        if not cnp.PyArray_CheckExact(x):
            x = self._as_features(x)
        if cnp.PyArray_NDIM(x) == 2:
            pairs = self._for_each(Linear.choose_with_probability, x, among, key)
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        self.read(x, u)
        slate, chances = self.select(Request(&u[0], slate_size=1, draws=0), among, key)
        return slate[0], chances[0]

    def rank(self, x, k, *, among=None, key=None):
        """A slate of different arms, in the order of one draw from each posterior.

        Parameters
        ----------
        x : array_like
            The features.
        k, among, key : various
            As for `Bandit.rank`.

        Returns
        -------
        list
            Their names.
        """
        cdef double[MOST_PITCH] u
        self.read(x, u)
        return self.select(slate_request(u, k, None), among, key)[0]

    def rank_with_probability(self, x, k, *, among=None, key=None, draws=2000):
        """A slate, and the probability that each of its arms had of its place.

        Parameters
        ----------
        x : array_like
            The features.
        k, among, key, draws : various
            As for `Bandit.rank_with_probability`.

        Returns
        -------
        arms : list
            As for `rank`.
        probabilities : list of float
            One for each.
        """
        cdef double[MOST_PITCH] u
        self.read(x, u)
        return self.select(slate_request(u, k, draws), among, key)
