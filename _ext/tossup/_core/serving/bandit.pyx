"""The policy with no context: each arm's mean reward has a Beta posterior, or a Student's t."""

import operator

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isnan

from tossup._core.family cimport BETA
from tossup._core.models.conjugate cimport MOST_PARAMETERS, update_beta, update_student_t
from tossup._core.models.statistics cimport Statistics
from tossup._core.serving.engine cimport Engine, tally_of
from tossup._core.serving.priors cimport beta_prior, student_t_prior
from tossup._core.serving.requests cimport Report, Request, count_of, slate_request
from tossup._core.serving.tally cimport per_trial, with_largest
from tossup._core.serving.thompson cimport prepare_shapes, set_centre


cdef class Plain(Engine):
    cdef double prior[MOST_PARAMETERS]  # of the arms that have none of their own

    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept:
        """An arm's own is two shapes; or two real rewards that it is taken to have paid."""
        cdef const double* own = &self.lineup.priors[arm, 0]
        cdef int i
        if isnan(own[0]):
            for i in range(MOST_PARAMETERS):
                out[i] = self.prior[i]
        elif self._is_binary:
            out[0], out[1] = own[0], own[1]
        else:
            out[0], out[1], out[2], out[3] = 2, (own[0] + own[1]) / 2, 2, (own[1] - own[0]) * (own[1] - own[0]) / 2

    cdef int derive(self, const double* context) except -1:
        if self.has_contenders:
            return 0
        self.settle(self.contenders.scores)
        if self.contenders.family == BETA:
            self.derive_betas(self.contenders.scores)
        else:
            self.derive_means(self.contenders.scores)
        prepare_shapes(&self.contenders)
        self.has_contenders = True
        return 0

    cdef inline void derive_betas(self, double* trials) noexcept:
        cdef Py_ssize_t count = self.contenders.count, arm
        cdef double* successes = trials + count
        cdef double* shape = self.contenders.shape
        cdef double[2] prior, posterior
        cdef const double* own
        for arm in range(count):
            successes[arm] = tally_of(self, arm).events
            trials[arm] = trials[arm] if trials[arm] > successes[arm] else successes[arm]
        beta_prior(successes, trials, count, prior)
        self.prior[0], self.prior[1] = prior[0], prior[1]
        for arm in range(count):
            update_beta(prior, Statistics(successes[arm], trials[arm], 1, 0), posterior)
            shape[arm], shape[count + arm] = posterior[0], posterior[1]
        for arm in range(count * self.lineup.has_priors):
            own = &self.lineup.priors[arm, 0]
            if not isnan(own[0]):
                update_beta(own, Statistics(successes[arm], trials[arm], 1, 0), posterior)
                shape[arm], shape[count + arm] = posterior[0], posterior[1]

    cdef void derive_means(self, const double* trials) noexcept:
        cdef double[MOST_PARAMETERS] prior, posterior
        cdef Statistics rewards
        cdef Py_ssize_t arm
        student_t_prior(<double*>tally_of(self, 0), trials, self.contenders.count, self.width, self.prior)
        for arm in range(self.contenders.count):
            self.describe_prior(arm, prior)
            rewards = with_largest(tally_of(self, arm), tally_of(self, arm).largest)
            update_student_t(prior, per_trial(rewards, trials[arm]), posterior)
            self.contenders.shape[arm] = posterior[0] / 2
            set_centre(&self.contenders, arm, posterior[1], posterior[2])

    def _posteriors(self):
        return self.posteriors(NULL)

    def _allocation(self, among):
        return self.select(Request(NULL, 0, 0), among, None)[1]

    def _learn_many(self, arm, const double[::1] rewards not None, bint counted, when):
        cdef Py_ssize_t count = rewards.shape[0]
        cdef Report report = Report(count * (not counted), 0, NULL, count, 0, counted, True, NULL)
        if count:
            report.rewards = &rewards[0]
        self.learn(arm, &report, when)

    def update(self, arm, reward, *, bint counted=False, when=None):
        """Record one trial of an arm, and its reward.

        Parameters
        ----------
        arm : str or int
            The arm that was shown.
        reward : float
            0 or 1, unless the bandit has real rewards.
        counted : bool
            Record the reward alone, for a trial that `update_counts` has counted already, here or in another
            worker. With real rewards, one trial may earn several.
        when : float, optional
            The clock's reading at the trial, which by default is now. With `counted`, it teaches the bandit how late
            rewards come.
        """
        cdef double value = self.reward_of(arm, reward)
        cdef Report report = Report(not counted, 0, &value, 1, 0, counted, True, NULL)
        self.learn(arm, &report, when)

    def update_counts(self, arm, successes=None, trials=0, *, when=None):
        """Record `trials` of an arm, and `successes` among them or among its earlier trials.

        Parameters
        ----------
        arm : str or int
            The name of a live or retired arm.
        successes : float, optional
            Leave it out for impressions whose rewards are still to come. Given at all, even as 0, it makes the trials
            complete. Real rewards go to `update` or `update_batch`.
        trials : float
            How many to add.
        when : float, optional
            The clock's reading at the trials, which by default is now. So report earlier trials' successes in a call
            of their own.
        """
        cdef double won = 0 if successes is None else count_of(arm, successes), count = count_of(arm, trials)
        if won and not self._is_binary:
            raise ValueError(f"arm {arm!r} has real rewards, not successes; pass them to update or update_batch")
        cdef Report report = Report(count, count * (successes is None), NULL, 0, won, won > count, False, NULL)
        self.learn(arm, &report, when)

    def choose(self, n=None, *, among=None, key=None):
        """The arm to show now, by Thompson sampling.

        Parameters
        ----------
        n : int, optional
            Make this many independent choices.
        among : list, optional
            The arms that are eligible. Those that are retired or deleted are passed over.
        key : str, bytes or int, optional
            Take the randomness from this, such as a user's ID, so that the same key and state give the same arm.

        Returns
        -------
        str, int or list
            The arm's name, or a list of `n` names.
        """
        if n is None:
            if among is None and key is None:
                return self.choose_one(NULL)
            return self.select(Request(NULL, 1, -1), among, key)[0][0]
        cdef Py_ssize_t i
        if not 0 <= operator.index(n) <= 100_000_000:
            raise ValueError(f"n must not be negative, nor over 100,000,000, but is {n}")
        if key is not None:
            raise ValueError("one key gives one choice, so leave n out")
        among, choices = among if among is None or isinstance(among, str) else list(among), [None] * n
        for i in range(len(choices)):
            PyErr_CheckSignals()
            choices[i] = self.choose_one(NULL) if among is None else self.choose(among=among)
        return choices

    def choose_with_probability(self, *, among=None, key=None):
        """A choice, and the exact probability that it had, for `evaluate_policy`.

        Parameters
        ----------
        among, key : optional
            As for `choose`.

        Returns
        -------
        arm : str or int
            The arm to show.
        probability : float
            Its share of `allocation`.
        """
        slate, chances = self.select(Request(NULL, 1, 0), among, key)
        return slate[0], chances[0]

    def rank(self, k, *, among=None, key=None):
        """A slate of different arms, in the order of one draw from each posterior.

        Parameters
        ----------
        k : int
            How many.
        among, key : optional
            As for `choose`.

        Returns
        -------
        list
            Their names. The first is distributed as `choose` is.
        """
        return self.select(slate_request(NULL, k, None), among, key)[0]

    def rank_with_probability(self, k, *, among=None, key=None, draws=2000):
        """A slate, and the probability that each of its arms had of its place.

        Parameters
        ----------
        k, among, key : various
            As for `rank`.
        draws : int
            The first place's probability is exact. A later one, p, is its share of this many further slates, so its
            relative error is about ``1 / sqrt(draws * p)``.

        Returns
        -------
        arms : list
            As for `rank`.
        probabilities : list of float
            One for each.
        """
        return self.select(slate_request(NULL, k, draws), among, key)
