"""The policy with no context: each arm's mean reward has a Beta posterior, or a Student's t.

A posterior is the conjugate update of the prior by an arm's trials and rewards. On steady traffic those are its plain
totals. Where slots are seen unequally, or all rates swing together, they are *fair totals*: as many trials and rewards
as would tell as much if the arms had been shown on equal terms. `positions` and `swings` work those out.
"""

import operator

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport floor, isnan

from tossup._core.models.conjugate cimport MOST_PARAMETERS, update_beta, update_student_t
from tossup._core.models.statistics cimport Statistics, trials_without_events, discounted, merge
from tossup._core.serving.engine cimport Engine, slots_of, statistics_of
from tossup._core.serving.positions cimport (
    Slot, allow_for_visibility_error, exposure, exposure_as_recorded, find_efficiencies,
)
from tossup._core.serving.priors cimport beta_prior, squares_despite_bad_luck, student_t_prior
from tossup._core.serving.requests cimport Update, Request, count_of, update_of_rewards, slate_request
from tossup._core.serving.swings cimport (
    SECONDS_IN_HOUR, SWING_DOUBLES, Past, Periods, Totals, do_rates_swing, end_hour, find_shares_at, level_out,
    matching_scale,
)
from tossup._core.serving.arm_statistics cimport ArmStatistics, count_rewards, per_trial, total_reward, with_largest
from tossup._core.serving.thompson cimport prepare_shapes, set_centre
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    SHRINKAGE = 5  # rewards, at the overall rate, that steady an arm's own rate where it only serves as a weight
    MOST_CORRECTION = 4  # of that rate, for swings. Real rewards near 0 could call for any

cdef double SLACK = 0.001  # the share of an arm's trials that a choice with no key may not yet have taken in


cdef inline double hour_of(double moment) noexcept:
    """Its middle, since 0 stands for none."""
    return floor(moment * (1.0 / SECONDS_IN_HOUR)) + 0.5


cdef inline Statistics each_trial(const ArmStatistics* stats, double trials) noexcept:
    """Of real rewards, with the zeros among them."""
    cdef Statistics rewards = per_trial(with_largest(stats, stats.largest), trials)
    merge(&rewards, Statistics(trials_without_events(rewards), 0, 0, 0))
    return rewards


cdef class ContextFree(Engine):
    cdef double prior[MOST_PARAMETERS]  # of the arms that have none of their own
    cdef double slack  # what is left of SLACK, since fair totals were worked out; or 0
    cdef bint is_stale  # whether the posteriors lack some trials

    cdef void note(self, Py_ssize_t arm, const Update* update, double weight, double settled) noexcept:
        """Fair totals take as long to work out as a choice does, so a few trials that earned nothing can wait."""
        if not self.slack > 0:
            return
        if update.successes or update.count > 1 or (update.count and update.rewards[0]) or arm >= self.arm_index.live:
            self.slack = 0
        else:
            self.slack -= weight * update.trials / (self.workspace[arm] + 1e-100)
        self.has_posteriors = self.is_stale = self.slack > 0

    cdef void invalidate(self, bint is_replaced) noexcept:
        Engine.invalidate(self, is_replaced)
        self.slack = 0

    cdef void be_exact(self, bint is_firm) noexcept:
        if self.is_stale and (is_firm or not self.has_given_probability):
            self.has_posteriors = self.has_shares = False

    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept:
        """An arm's own is two shapes; or two real rewards that it is taken to have paid."""
        cdef const double* own = &self.arm_index.priors[arm, 0]
        cdef int i
        if isnan(own[0]):
            for i in range(MOST_PARAMETERS):
                out[i] = self.prior[i]
        elif self._is_binary:
            out[0], out[1] = own[0], own[1]
        else:
            out[0], out[1], out[2], out[3] = 2, (own[0] + own[1]) / 2, 2, (own[1] - own[0]) * (own[1] - own[0]) / 2

    cdef int derive(self, const double* context) except -1:
        if self.has_posteriors:
            return 0
        cdef double* exposures = self.posteriors.scores
        cdef double* successes = exposures + self.posteriors.count
        cdef Totals fair
        cdef Py_ssize_t arm
        if self.totals.positions or do_rates_swing(self.periods()):
            Engine.expose(self, exposures)
            fair, self.slack = self.fair_totals(exposures), SLACK
            if self._is_binary:
                self.derive_betas(fair.trials, fair.totals)
            else:
                self.derive_means(exposures, &fair)
        elif self._is_binary:
            Engine.settle(self, exposures)
            for arm in range(self.posteriors.count):
                successes[arm] = statistics_of(self, arm).events
            self.derive_betas(exposures, successes)
        else:
            Engine.settle(self, exposures)
            self.derive_means(exposures, NULL)
        prepare_shapes(&self.posteriors)
        self.has_posteriors, self.is_stale = True, False
        return 0

    cdef inline Periods* periods(self) noexcept:
        return <Periods*>self.totals.swings

    cdef inline Past* past(self) noexcept:
        return <Past*>(self.totals.swings + SWING_DOUBLES)

    cdef inline Totals totals_in_workspace(self) noexcept:
        """Three more arrays follow these."""
        cdef Py_ssize_t n = self.arm_index.live
        cdef double* at = self.workspace
        return Totals(n, self._is_binary, 0, 0, at, at + n, at + 2 * n, at + 3 * n, at + 4 * n, at + 5 * n, at + 6 * n)

    cdef double find_rates(self, const double* trials, double* rates) noexcept:
        """Returns that of all the arms together."""
        cdef double rewards = 0.5, counted = 1
        cdef Py_ssize_t arm
        for arm in range(self.arm_index.live):
            rewards, counted = rewards + count_rewards(statistics_of(self, arm), self.width), counted + trials[arm]
        for arm in range(self.arm_index.live):
            rates[arm] = (count_rewards(statistics_of(self, arm), self.width) + SHRINKAGE) / (
                trials[arm] + SHRINKAGE * counted / rewards)
        if self.is_waiting and do_rates_swing(self.periods()):
            self.correct_rates(trials, rates)
        return rewards / counted

    cdef void correct_rates(self, const double* trials, double* rates) noexcept:
        """Swings bias the plain rates, and late rewards that were matched by those would pass the bias on."""
        cdef const Past* past = self.past()
        cdef double earned = 0, implied = 0, total, rewards, fair_mean, correction
        cdef const ArmStatistics* stats
        cdef Py_ssize_t arm
        for arm in range(self.arm_index.live):
            if past[arm].effective_trials >= 1:
                earned += total_reward(statistics_of(self, arm), self.width)
                implied += trials[arm] * past[arm].effective_total / past[arm].effective_trials
        if not (earned > 0 and implied > 0):
            return
        for arm in range(self.arm_index.live):
            stats = statistics_of(self, arm)
            total, rewards = total_reward(stats, self.width), count_rewards(stats, self.width)
            if past[arm].effective_trials >= 1 and past[arm].effective_total > 0 and total > 0:
                fair_mean = past[arm].effective_total / past[arm].effective_trials * (earned / implied)
                correction = fair_mean / (total / trials[arm])
                rates[arm] *= (rewards * smaller(correction, MOST_CORRECTION) + SHRINKAGE) / (rewards + SHRINKAGE)

    cdef void describe_for_swings(self, Totals* now) noexcept:
        """Fill in the rest, given the exposures as its trials, and the totals."""
        cdef Py_ssize_t positions = self.totals.positions, arm
        cdef const ArmStatistics* stats
        cdef double seen, complete
        now.prompt = (<ArmStatistics*>self.known).matched
        for arm in range(now.arms):
            stats = statistics_of(self, arm)
            seen = stats.trials
            if positions:
                seen = exposure_as_recorded(seen, slots_of(self, arm), positions)
                now.trials[arm] /= self.in_hindsight(arm)
            complete = smaller(larger(stats.trials - stats.deferred, 0), seen)
            now.matched[arm], now.deferred[arm] = complete + stats.matched, seen - complete
            now.contested[arm] = stats.contested
        now.rate = self.find_rates(now.trials, now.rates)

    cdef double in_hindsight(self, Py_ssize_t arm) noexcept:
        """An arm's exposure, over what it was recorded as. Hours are compared by the latter, which stays put."""
        cdef Py_ssize_t positions = self.totals.positions
        cdef double trials = statistics_of(self, arm).trials
        if positions == 0 or not trials > 0:
            return 1
        cdef const Slot* row = slots_of(self, arm)
        return (exposure(trials, row, positions, self.visibility) + 1e-100) / (
            exposure_as_recorded(trials, row, positions) + 1e-100)

    cdef Totals fair_totals(self, const double* exposures) noexcept:
        """Allow for swings, and for what it costs not to know the slots' visibility."""
        cdef Py_ssize_t positions = self.totals.positions, arm
        cdef Totals fair = self.totals_in_workspace()
        cdef double* room = fair.gained
        for arm in range(fair.arms):
            fair.trials[arm], fair.totals[arm] = exposures[arm], total_reward(statistics_of(self, arm), self.width)
        if do_rates_swing(self.periods()):
            self.describe_for_swings(&fair)
            level_out(self.periods(), self.past(), &fair)
            if positions:
                for arm in range(fair.arms):
                    fair.trials[arm] *= self.in_hindsight(arm)
        if positions:
            find_efficiencies(slots_of(self, 0), fair.arms, positions, self.visibility, exposures, room)
            allow_for_visibility_error(
                slots_of(self, 0), fair.arms, positions, self.visibility, exposures, self.typical_reward, room)
            for arm in range(fair.arms):
                fair.trials[arm] *= room[arm]
                fair.totals[arm] *= room[arm]
        return fair

    cdef int keep_hours(self, double moment, bint is_dated) except -1:
        cdef Periods* periods = self.periods()
        cdef double hour = hour_of(moment)
        # Workers' clocks differ a little, and dated trials may be hours old, so those join the period in progress. But
        # a fast clock must not hold the hour up, and nor must the present while the past is being loaded.
        cdef double hours_of_grace = 24 if is_dated else 1
        if periods.hour != 0 and periods.hour - hours_of_grace <= hour <= periods.hour:
            self.hour_start = SECONDS_IN_HOUR * floor(periods.hour)
            return 0
        cdef Totals now = self.totals_in_workspace()
        cdef double* variances = now.gained + now.arms
        cdef Py_ssize_t arm
        if now.arms and periods.hour != 0:
            Engine.expose(self, now.trials)
            for arm in range(now.arms):
                now.totals[arm] = total_reward(statistics_of(self, arm), self.width)
            self.describe_for_swings(&now)
            for arm in range(now.arms):
                if self._is_binary:
                    variances[arm] = now.rates[arm] * larger(1 - now.rates[arm], 0)
                else:
                    variances[arm] = each_trial(statistics_of(self, arm), now.trials[arm]).squares
                    variances[arm] /= larger(now.trials[arm], 1)
            end_hour(periods, self.past(), self.totals.count - 1, &now, hour, self.weights, variances)
            self.invalidate(False)
        periods.hour, self.hour_start = hour, SECONDS_IN_HOUR * floor(hour)
        return 0

    cdef int match(self, double rewards, double moment) except -1:
        cdef Totals now = self.totals_in_workspace()
        cdef double expected = 0, deferred = 0
        cdef Py_ssize_t arm
        cdef bint is_prompt = not self.is_waiting
        if not isnan(moment):
            is_prompt = not find_shares_at(self.periods(), self.past(), hour_of(moment), now.arms, now.deferred)
        if is_prompt:
            self.add_matched(0, rewards, 0)
            return 0
        Engine.expose(self, now.trials)
        if isnan(moment):  # it may be of any trial that is still pending
            Engine.settle(self, now.deferred)
            for arm in range(now.arms):
                now.deferred[arm] = larger(statistics_of(self, arm).trials - now.deferred[arm], 0) * (
                    now.trials[arm] / now.deferred[arm] if now.deferred[arm] > 0 else 1)
        rewards *= matching_scale(self.periods(), self.find_rates(now.trials, now.rates))
        for arm in range(now.arms):
            expected, deferred = expected + now.rates[arm] * now.deferred[arm], deferred + now.deferred[arm]
        if expected > 0:
            for arm in range(now.arms):
                self.add_matched(arm + 1, rewards * now.deferred[arm] / expected, 1 - now.deferred[arm] / deferred)
        return 0

    cdef inline void add_matched(self, Py_ssize_t row, double count, double others_share) noexcept:
        cdef ArmStatistics* stats = <ArmStatistics*>(self.known + row * self.width)
        stats.matched, stats.contested = stats.matched + count, stats.contested + count * others_share
        if self.unsent != NULL:
            stats = <ArmStatistics*>(self.unsent + row * self.width)
            stats.matched, stats.contested = stats.matched + count, stats.contested + count * others_share

    cdef inline void derive_betas(self, double* trials, const double* successes) noexcept:
        cdef Py_ssize_t count = self.posteriors.count, arm
        cdef double* shape = self.posteriors.shape
        cdef double[2] prior, posterior
        cdef const double* own
        for arm in range(count):
            trials[arm] = trials[arm] if trials[arm] > successes[arm] else successes[arm]
        beta_prior(successes, trials, count, prior)
        self.prior[0], self.prior[1] = prior[0], prior[1]
        for arm in range(count):
            update_beta(prior, Statistics(successes[arm], trials[arm], 1, 0), posterior)
            shape[arm], shape[count + arm] = posterior[0], posterior[1]
        if not self.arm_index.has_priors:
            return
        for arm in range(count):
            own = &self.arm_index.priors[arm, 0]
            if not isnan(own[0]):
                update_beta(own, Statistics(successes[arm], trials[arm], 1, 0), posterior)
                shape[arm], shape[count + arm] = posterior[0], posterior[1]

    cdef void derive_means(self, const double* trials, const Totals* fair) noexcept:
        """With `fair` totals, the rewards keep their spread, but take that mean and count for that many trials."""
        cdef double[MOST_PARAMETERS] prior, posterior
        cdef Statistics rewards
        cdef Py_ssize_t arm
        student_t_prior(<double*>statistics_of(self, 0), trials, self.posteriors.count, self.width, self.prior)
        for arm in range(self.posteriors.count):
            self.describe_prior(arm, prior)
            rewards = each_trial(statistics_of(self, arm), trials[arm])
            if fair != NULL and trials[arm] > 0:
                rewards = discounted(rewards, fair.trials[arm] / trials[arm])
                rewards.mean = fair.totals[arm] / fair.trials[arm] if fair.trials[arm] > 0 else 0
            if isnan(self.arm_index.priors[arm, 0]) and trials[arm] > 0:
                rewards.squares = squares_despite_bad_luck(rewards, statistics_of(self, arm), trials[arm], self.prior)
            update_student_t(prior, rewards, posterior)
            self.posteriors.shape[arm] = posterior[0] / 2
            set_centre(&self.posteriors, arm, posterior[1], posterior[2])

    @property
    def _do_rates_swing(self):
        return self.totals is not None and do_rates_swing(self.periods())

    def _posteriors(self):
        return self.list_posteriors(NULL)

    def _allocation(self, among):
        return self.select(Request(NULL, slate_size=0, draws=0), among, None)[1]

    def _learn_many(self, arm, const double[::1] rewards not None, bint counted, when, position):
        cdef Py_ssize_t count = rewards.shape[0]
        cdef Update update = update_of_rewards(&rewards[0] if count else NULL, count, counted, NULL)
        self.learn(arm, &update, when, position)

    def update(self, arm, reward, *, bint counted=False, when=None, position=None):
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
        position : int, optional
            The arm's slot in a slate, from 0. The bandit learns how much each slot is seen.
        """
        cdef double value = self.reward_of(arm, reward)
        cdef Update update = update_of_rewards(&value, 1, counted, NULL)
        self.learn(arm, &update, when, position)

    def update_counts(self, arm, successes=None, trials=0, *, when=None, position=None):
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
        position : int, optional
            As for `update`.
        """
        cdef double won = 0 if successes is None else count_of(arm, successes), count = count_of(arm, trials)
        if won and not self._is_binary:
            raise ValueError(f"arm {arm!r} has real rewards, not successes; pass them to update or update_batch")
        cdef Update update = Update(
            trials=count, deferred=count if successes is None else 0, rewards=NULL, count=0, successes=won,
            is_late=won > count, may_precede_trials=False, context=NULL)
        self.learn(arm, &update, when, position)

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
            return self.select(Request(NULL, slate_size=1, draws=-1), among, key)[0][0]
        cdef Py_ssize_t i
        if not 0 <= operator.index(n) <= 100_000_000:
            raise ValueError(f"n must not be negative, nor over 100,000,000, but is {n}")
        if key is not None:
            raise ValueError("one key gives one choice, so leave n out")
        if not (among is None or isinstance(among, str)):
            among = list(among)  # an iterator could be read only once
        choices = [None] * n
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
        slate, chances = self.select(Request(NULL, slate_size=1, draws=0), among, key)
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
