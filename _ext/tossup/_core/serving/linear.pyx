"""The policy on a vector of features: each arm's reward is linear in them, and its score is normal.

The sums are the evidence. The posteriors follow them by rank-one updates, and are fitted afresh once they may have
drifted.
"""

import numpy as np

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cython cimport critical_section
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

from tossup._core.serving.engine cimport Engine, tally_of
from tossup._core.serving.fitting cimport Fit, fit_doubles, fit_in, refit, standardise
from tossup._core.serving.moments cimport add_vector, origin_at
from tossup._core.serving.regression cimport LANES, Shape, add_outer, add_scaled, dot, multiply, quadratics, shape_for
from tossup._core.serving.requests cimport Report, Request, count_of, slate_request
from tossup._core.serving.tally cimport REAL_WIDTH
from tossup._core.serving.thompson cimport set_centre
from tossup._core.vecmath cimport larger, smaller
from tossup._core.workspace cimport LINE

cnp.import_array()

cdef enum:
    MOST_PITCH = 136

MOST_FEATURES = MOST_PITCH - LANES
cdef double MOST_FEATURE = 1e60
cdef double DRIFT = 0.05  # the share of the trials that may come, fade or settle between fits
# Visitors' variety explores an arm's slopes for free (Bastani, Bayati and Khosravi, 2021). So scores leave out this
# share of the slopes' variance at first, and half as much once the arm has had this many trials for each coefficient.
cdef double GREED = 0.9, YOUTH = 100
cdef double MOST_BETWEEN = 4096  # updates


def pitch_of(Py_ssize_t features):
    return shape_for(features).pitch


cdef class Linear(Engine):
    cdef Shape shape
    cdef Fit fit
    cdef void* memory
    cdef double allowance  # the updates that may still come before the next fit. It is due at 0
    cdef bint has_aged, is_exact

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
        cdef void* memory = PyMem_Calloc(fit_doubles(self.shape, live) * sizeof(double) + LINE, 1)
        if memory == NULL:
            raise MemoryError
        PyMem_Free(self.memory)
        self.memory = memory
        self.fit = fit_in(<double*>(<char*>memory + LINE - <size_t>memory % LINE), self.shape, live)
        return 0

    cdef void invalidate(self, bint is_replaced) noexcept:
        Engine.invalidate(self, is_replaced)
        self.has_aged, self.allowance = True, self.allowance * (not is_replaced)
        self.is_exact &= not (is_replaced or self._half_life or self.is_waiting)

    cdef void be_exact(self, bint is_firm) noexcept:
        if not self.is_exact and (is_firm or not self.has_promised):
            self.allowance = 0

    cdef void note(self, Py_ssize_t arm, const Report* report, double weight, double settled) noexcept:
        cdef Py_ssize_t pitch = self.shape.pitch, vectors = max(report.count, 1), i, side
        cdef double reward, each = 1.0 / vectors
        cdef const double* u
        cdef double* moments
        cdef double[MOST_PITCH] room
        self.allowance, self.is_exact = self.allowance - larger(vectors, report.trials), False
        for i in range(vectors):
            u, reward = report.context + i * pitch, weight * report.rewards[i] if report.count else 0
            for side in range(1 + (self.unsent != NULL)):
                moments = (self.unsent if side else self.known) + (arm + 1) * self.width + REAL_WIDTH
                add_vector(moments, u, weight * report.trials * each, reward, self.shape, room)
            if self.allowance > 0 and arm < self.fit.arms:
                self.follow(arm, u, settled * each, reward)

    cdef inline void follow(self, Py_ssize_t arm, const double* u, double trials, double total) noexcept:
        """The Sherman-Morrison update."""
        cdef Py_ssize_t pitch = self.shape.pitch
        cdef double* covariance = self.fit.covariances + arm * self.shape.size * pitch
        cdef double* mean = self.fit.means + arm * pitch
        cdef double[MOST_PITCH] z, gain
        standardise(&self.fit, u, z)
        multiply(covariance, z, self.shape, gain)
        cdef double leverage = trials * dot(gain, z, pitch), damping = 1 / (1 + leverage)
        add_scaled(mean, gain, damping * (total - trials * (self.fit.prior[1] + dot(mean, z, pitch))), pitch)
        add_outer(covariance, gain, -damping * trials, self.shape, True)
        self.fit.trials[arm] += trials
        if not leverage < 1e4:  # an outlier would cost the update its digits
            self.allowance = 0

    cdef int bring_up_to_date(self) except -1:
        cdef double* trials = self.contenders.scores
        cdef double total = 0
        cdef Py_ssize_t arm
        if self.has_aged or self.allowance <= 0:
            self.expose(trials)
            for arm in range(self.fit.arms):
                total += trials[arm]
                self.allowance *= fabs(trials[arm] - self.fit.trials[arm]) <= DRIFT * trials[arm] + 1
        if self.allowance <= 0:
            memcpy(self.fit.trials, trials, self.fit.arms * sizeof(double))
            refit(&self.fit, <double*>tally_of(self, 0), self.width)
            self.allowance, self.is_exact = smaller(larger(DRIFT * total, 1), MOST_BETWEEN), True
        self.has_aged = False
        return 0

    cdef int derive(self, const double* context) except -1:
        self.bring_up_to_date()
        self.has_shares = False
        cdef double[MOST_PITCH] z
        standardise(&self.fit, context, z)
        cdef Py_ssize_t pitch = self.shape.pitch, matrix = self.shape.size * pitch, arm, other
        cdef double* variances = self.contenders.c
        cdef double* means = self.contenders.scores
        cdef double trials, youth = YOUTH * self.shape.size
        for arm in range(0, self.fit.arms, 2):
            other = min(arm + 1, self.fit.arms - 1)
            variances[arm], variances[other] = quadratics(
                self.fit.covariances + arm * matrix, self.fit.covariances + other * matrix, z, self.shape)
        for arm in range(self.fit.arms):
            means[arm] = dot(self.fit.means + arm * pitch, z, pitch)
        for arm in range(self.fit.arms):
            trials = self.fit.trials[arm]
            set_centre(&self.contenders, arm, self.fit.prior[1] + means[arm], self.fit.noises[arm] * sqrt(
                variances[arm] - GREED * youth / (youth + trials) * larger(
                    variances[arm] - 1 / (trials + self.fit.prior[2]), 0)))
        return 0

    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept:
        """In its place, the posterior's whole deviation."""
        out[0] = self.fit.noises[arm] * sqrt(self.contenders.c[arm])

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
        return self.posteriors(u)

    def _allocation(self, x, among):
        cdef double[MOST_PITCH] u
        self.read(x, u)
        return self.select(Request(&u[0], 0, 0), among, None)[1]

    def _fitted(self):
        """A copy of the fit's storage, its prior and its strength."""
        cdef double[::1] out
        cdef double reading = self.read_clock(self.is_timed)
        cdef Fit fit
        while True:
            arms = self.arms
            out = np.empty(fit_doubles(self.shape, len(arms)))
            with critical_section(self):
                if self.lineup.live != len(arms):
                    continue
                self.catch_up(reading, True)
                self.be_exact(False)
                self.bring_up_to_date()
                fit = self.fit
                memcpy(&out[0], fit.covariances, out.shape[0] * sizeof(double))
            return len(arms), out.base, fit.prior, fit.strength, fit.noises - fit.covariances

    def _learn_many(self, arm, xs, const double[::1] rewards not None, bint counted, when, position):
        cdef Py_ssize_t count = rewards.shape[0], i
        cdef double[:, ::1] vectors = np.zeros((count + 1, self.shape.pitch))
        for i in range(count):
            self.read(xs[i], &vectors[i, 0])
        cdef Report report = Report(count * (not counted), 0, NULL, count, 0, counted, True, &vectors[0, 0])
        if count:
            report.rewards = &rewards[0]
        self.learn(arm, &report, when, position)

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
        cdef Report report = Report(not counted, 0, &value, 1, 0, counted, True, &u[0])
        self.learn(arm, &report, when, position)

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
        cdef Report report = Report(count, count, NULL, 0, 0, False, False, &u[0])
        self.learn(arm, &report, when, position)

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
        return self.select(Request(&u[0], 1, -1), among, key)[0][0]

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
        slate, chances = self.select(Request(&u[0], 1, 0), among, key)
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
