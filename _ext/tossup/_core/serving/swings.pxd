# Comparing arms fairly when all their rates rise and fall together.
#
# A bandit moves its traffic, so one arm gets more of the good hours than another, and plain totals then mislead. The
# remedy is to compare the arms only within a *period*, which is an hour, or several quiet ones. To keep the state
# small, all the periods that have ended are summed up as one table of *effective* trials and rewards. The period in
# progress is whatever the totals have gained since, and joins that table in two steps:
#
#   1. Its level is estimated against the table, within each arm, and taken out. For 0/1 rewards the level is a factor,
#      by Mantel and Haenszel's estimator. For real rewards it is a shift.
#   2. The level was not known, which costs information. An arm gains its trials times the *other* arms' share of the
#      period, as in the conditional likelihood. Its counts are scaled down until they claim no more than that.
#
# If the arms' shares never change, the result is the plain totals. Otherwise it is less precise, so it is used only
# once a test shows that the periods differ.
#
# A late reward belongs with the trials of its own time. So a pending trial counts for nothing here until a reward
# comes. Each reward then *matches* as many trials as one reward takes, in the shares that the arms had at its time, as
# controls are matched to a case. A short history of the pending trials gives those shares.
#
# The record is worked out from totals, and so it need not add across workers. Any worker's record goes with any later
# totals, and the one with the most periods stands.

from libc.math cimport INFINITY, exp, fabs, log, sqrt

from tossup._core.serving.waits cimport share_waiting
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    SPANS = 10  # of time, in the history
    SWING_DOUBLES = 7 + SPANS
    FADING_DOUBLES = 2  # at the start of `Periods`. All of a `Past` fades
    SECONDS_IN_HOUR = 3600
    LEAST_REWARDS = 10  # expected in a period, for its z score to be near normal
    PROOF = 9  # of the log likelihood ratio. Steady traffic reaches it less than once in e⁹ hours, which is a year
    SUSPICION = 1  # a score that is acted on while it lasts, since a few hours of bias can make a bandit sure
    FIRST_PERIODS = 18  # in which the test has too little to go on. It then sees the turn of a daily cycle
    LARGEST_Z = 4  # so that one huge reward is no proof


cdef struct Periods:
    # The first row of a record.
    double peak  # the highest score so far
    double prompt  # as in `Totals`, at the end of the last period
    double hour  # that is in progress, on the bandit's clock
    double count  # of the periods that have ended
    double trend  # the moving average of their z scores
    double score  # Page's cumulative sum of the evidence that they differ
    double first_rate  # as in `Totals`, when a period with pending trials first ended; or 0
    double ends[SPANS]  # the hour after each span of the history, from the latest back; or 0


cdef struct Past:
    # Each further row: one arm, at the end of the last period.
    double trials, total, matched, contested  # as in `Totals`
    double effective_trials, effective_total, information
    double deferred[SPANS]  # as in `Totals`, at the end of each span


cdef struct Totals:
    # The live arms, now. Each array has a value for each.
    Py_ssize_t arms
    bint is_binary
    double rate  # of rewards for each trial, over all the arms
    double prompt  # the late rewards that came within their trials' own period. They are matched when it ends
    double* trials  # with a pending one counted for the part of its wait that has passed
    double* totals  # of the rewards
    double* matched  # the trials that were complete when they were counted, or have been matched since
    double* contested  # the latter, each weighed by the other arms' share at its time
    double* deferred  # those that were counted as pending
    double* rates  # as `rate`, for each arm
    double* gained  # the trials of the period in progress, once `find_gains` has been called. That also leaves
    # in `contested` what they add to the information.


cdef inline bint do_rates_swing(const Periods* periods) noexcept nogil:
    """Or may do, for all that is known yet."""
    return periods.peak >= PROOF or periods.score >= SUSPICION or 2 <= periods.count < FIRST_PERIODS


cdef inline double matching_scale(const Periods* periods, double rate) noexcept nogil:
    """The rate is poorly known until the waits are.

    So rewards always match trials by the first rate, whatever it was.
    """
    return rate / periods.first_rate if periods.first_rate > 0 else 1


cdef inline double new_total(const Past* past, const Totals* now, Py_ssize_t arm) noexcept nogil:
    """Totals can fall back, when a store has lost some."""
    cdef double gain = now.totals[arm] - past[arm].total
    return larger(gain, 0) if now.is_binary else gain


cdef inline void find_gains(const Periods* periods, const Past* past, Totals* now) noexcept nogil:
    """Trials that late rewards have matched are of many times, and each was contested only by those of its own."""
    cdef double expected = 1e-100, late = 0, alike = 1e-100
    cdef Py_ssize_t arm
    for arm in range(now.arms):
        now.gained[arm] = larger(now.deferred[arm] - past[arm].deferred[0], 0)
        now.contested[arm] = larger(now.contested[arm] - past[arm].contested, 0)
        expected, late = expected + now.rates[arm] * now.gained[arm], late + now.contested[arm]
    cdef double share = larger(now.prompt - periods.prompt, 0) * matching_scale(periods, now.rate) / expected
    for arm in range(now.arms):
        now.gained[arm] *= share
        if late == 0:
            now.gained[arm] += larger(now.matched[arm] - past[arm].matched, 0)
        alike += now.gained[arm]
    for arm in range(now.arms):
        now.contested[arm] += now.gained[arm] * (1 - now.gained[arm] / alike)
        if late > 0:
            now.gained[arm] += larger(now.matched[arm] - past[arm].matched, 0)


cdef inline double deferred_in(const Past* arm, Py_ssize_t span) noexcept nogil:
    return larger(arm.deferred[span] - (arm.deferred[span + 1] if span + 1 < SPANS else 0), 0)


cdef inline double all_deferred_in(const Past* past, Py_ssize_t arms, Py_ssize_t span) noexcept nogil:
    cdef double total = 1e-100
    cdef Py_ssize_t arm
    for arm in range(arms):
        total += deferred_in(&past[arm], span)
    return total


cdef inline bint has_start(const Periods* periods, Py_ssize_t span) noexcept nogil:
    """The oldest span reaches back to the beginning."""
    return span + 1 < SPANS and periods.ends[span + 1] != 0


cdef inline double middle_of(const Periods* periods, Py_ssize_t span) noexcept nogil:
    return (periods.ends[span] - 1 + periods.ends[span + 1]) / 2


cdef inline bint find_shares_at(
    const Periods* periods, const Past* past, double hour, Py_ssize_t arms, double* out
) noexcept nogil:
    """The arms' shares of the pending trials of an hour, unless that is in the period in progress.

    A span's mean share would lag behind a rising arm's, and so push it up further. So within a span each share has a
    slope: the lesser of those to the two neighbours, which is the minmod limiter, and leaves a step as it is.
    """
    cdef Py_ssize_t span = 0, arm
    if periods.ends[0] == 0 or hour >= periods.ends[0]:
        return False
    while has_start(periods, span) and hour < periods.ends[span + 1]:
        span += 1
    cdef double total = all_deferred_in(past, arms, span)
    for arm in range(arms):
        out[arm] = deferred_in(&past[arm], span) / total
    if not has_start(periods, span + 1):
        return True
    cdef Py_ssize_t older = span + 1, newer = span - 1 if span else older
    cdef double older_total = all_deferred_in(past, arms, older), newer_total = all_deferred_in(past, arms, newer)
    cdef double middle = middle_of(periods, span), before, after
    for arm in range(arms):
        before = (deferred_in(&past[arm], older) / older_total - out[arm]) / (middle_of(periods, older) - middle)
        after = (deferred_in(&past[arm], newer) / newer_total - out[arm]) / (middle_of(periods, newer) - middle)
        if before * after > 0:
            out[arm] = larger(out[arm] + (hour - middle) * (before if fabs(before) < fabs(after) else after), 0)
    return True


cdef inline Py_ssize_t least_needed_end(
    const Periods* periods, const Past* past, Py_ssize_t arms, const double* waits
) noexcept nogil:
    """That between the two spans which are shortest, most alike, and have the fewest rewards still to come."""
    cdef double least = INFINITY, newer_total, older_total, newer, older, unlike, hours, age, cost
    cdef Py_ssize_t found = SPANS - 1, end, arm
    if periods.ends[SPANS - 1] == 0:
        return found
    for end in range(1, SPANS):
        newer_total, older_total = all_deferred_in(past, arms, end - 1), all_deferred_in(past, arms, end)
        unlike = 0.01  # as if the shares differed by 5 points, since they may drift within each span
        for arm in range(arms):
            newer, older = deferred_in(&past[arm], end - 1) / newer_total, deferred_in(&past[arm], end) / older_total
            unlike += (newer - older) * (newer - older) / (newer + older + 1e-100)
        if end + 1 < SPANS:
            hours = periods.ends[end - 1] - periods.ends[end + 1]
        else:  # the oldest span is taken to be as long as it is old
            hours = 2 * (periods.hour + 1 - periods.ends[end])
        age = SECONDS_IN_HOUR * (periods.hour + 1 - periods.ends[end - 1])
        cost = unlike * hours * hours * share_waiting(waits, age)
        if cost <= least:
            least, found = cost, end
    return found


cdef inline void add_span(
    Periods* periods, Past* past, Py_ssize_t rows, const Totals* now, double hour, const double* waits
) noexcept nogil:
    """Two older spans become one, to make room. `rows` counts the retired arms too."""
    cdef Py_ssize_t span, arm
    for span in range(least_needed_end(periods, past, now.arms, waits), 0, -1):
        periods.ends[span] = periods.ends[span - 1]
        for arm in range(rows):
            past[arm].deferred[span] = past[arm].deferred[span - 1]
    periods.ends[0] = larger(hour, periods.ends[1] + 1) if periods.ends[1] else hour  # a clock may have gone back
    for arm in range(now.arms):
        past[arm].deferred[0] = larger(past[arm].deferred[0], now.deferred[arm])


cdef inline (double, double) find_level(const Past* past, const Totals* now) noexcept nogil:
    """The factor and the shift by which the period in progress differs from the past."""
    cdef double recent = 0, earlier = 0, overlap = 0, per_both
    cdef Py_ssize_t arm
    for arm in range(now.arms):
        per_both = 1 / larger(now.gained[arm] + past[arm].effective_trials, 1e-100)
        recent += new_total(past, now, arm) * (past[arm].effective_trials * per_both)
        earlier += past[arm].effective_total * (now.gained[arm] * per_both)
        overlap += past[arm].effective_trials * (now.gained[arm] * per_both)
    if not now.is_binary:
        return 1, (recent - earlier) / overlap if overlap > 0 else 0
    # Where the arms that have a past have few successes, the factor leans on all the successes over those expected.
    cdef double past_trials = 0, past_total = 0, successes = 0, expected = 0
    for arm in range(now.arms):
        past_trials, past_total = past_trials + past[arm].effective_trials, past_total + past[arm].effective_total
    if not past_total > 0:
        return 1, 0
    for arm in range(now.arms):
        successes += new_total(past, now, arm)
        expected += now.gained[arm] * (past[arm].effective_total + 1) / (
            past[arm].effective_trials + past_trials / past_total)
    if not (successes > 0 and expected > 0):
        return 0, 0
    return (recent + 0.5) / (earlier + 0.5 * expected / successes), 0


cdef inline void join_period(
    const Past* past, const Totals* now, double* trials, double* totals, double* information
) noexcept nogil:
    """The effective table as it would be if the period ended now."""
    cdef double factor, shift, in_all = 1e-100, gained, pooled_information, share
    cdef Py_ssize_t arm
    factor, shift = find_level(past, now)
    for arm in range(now.arms):
        in_all += factor * now.gained[arm] + past[arm].effective_trials
    for arm in range(now.arms):
        gained = factor * now.gained[arm]
        trials[arm] = past[arm].effective_trials + gained
        totals[arm] = past[arm].effective_total + new_total(past, now, arm) - shift * gained
        information[arm] = past[arm].information + factor * now.contested[arm]
        pooled_information = trials[arm] * (1 - trials[arm] / in_all)
        if pooled_information > 1e-9 * trials[arm]:  # a lone arm has no other to be compared with
            share = smaller(information[arm] / pooled_information, 1)
            trials[arm], totals[arm] = share * trials[arm], share * totals[arm]


cdef inline void level_out(const Periods* periods, const Past* past, Totals* now) noexcept nogil:
    """Replace the trials and totals with effective ones, at the level of the traffic's overall mean."""
    cdef double* trials = now.matched  # these three are not needed once the gains are known
    cdef double* totals = now.deferred
    cdef double earned = 0, implied = 0, counted = 0
    cdef Py_ssize_t arm
    find_gains(periods, past, now)
    join_period(past, now, trials, totals, now.rates)
    for arm in range(now.arms):
        trials[arm] /= matching_scale(periods, now.rate)
        if trials[arm] >= 1:
            counted, earned = counted + now.trials[arm], earned + now.totals[arm]
            implied += now.trials[arm] * (totals[arm] / trials[arm])
    for arm in range(now.arms):
        now.trials[arm], now.totals[arm] = trials[arm], totals[arm]
        if now.is_binary and earned > 0 and implied > 0:
            now.trials[arm] *= implied / earned
        elif not now.is_binary and counted > 0:
            now.totals[arm] += trials[arm] * (earned - implied) / counted


cdef inline double period_z(const Past* past, const Totals* now, const double* variances) noexcept nogil:
    """The Cochran-Mantel-Haenszel statistic of the period in progress against all the earlier ones."""
    cdef double excess = 0, variance = 0, trials
    cdef Py_ssize_t arm
    for arm in range(now.arms):
        trials = now.trials[arm] - past[arm].trials
        if trials > 0 and past[arm].trials > 0:
            excess += new_total(past, now, arm) - trials * (now.totals[arm] / now.trials[arm])
            variance += variances[arm] * trials * (past[arm].trials / now.trials[arm])
    if not variance > 0:
        return 0
    return smaller(larger(excess / sqrt(variance), -LARGEST_Z), LARGEST_Z)


cdef inline void test_period(Periods* periods, double z) noexcept nogil:
    """If rates swing, z is near the recent ones, and now and then twice as spread. If not, it is standard normal."""
    cdef double memory = 0.8, wide = 0.2  # the trend covers about five periods; and the chance of the wider spread
    cdef double squared_gap = (z - periods.trend) * (z - periods.trend)
    cdef double density = (1 - wide) * exp(-squared_gap / 2) + wide * exp(-squared_gap / 8) / 2
    periods.score = larger(periods.score + log(density) + z * z / 2, 0)
    periods.score = smaller(periods.score, 16 * PROOF)  # so that any proof fades within four half-lives
    periods.peak = larger(periods.peak, periods.score)
    periods.trend = memory * periods.trend + (1 - memory) * z


cdef inline void end_hour(
    Periods* periods, Past* past, Py_ssize_t rows, Totals* now, double next_hour, const double* waits, double* variances
) noexcept nogil:
    """End the period too, if it is long enough. `variances`, of one trial's reward, is followed by two spare arrays."""
    cdef double expected = 0, deferred = 0, new_trials
    cdef bint has_rewards = False
    cdef double* trials = variances
    cdef double* totals = trials + now.arms
    cdef double* information = totals + now.arms
    cdef double* contested = information  # as it stands, until `find_gains` has turned it into a gain
    cdef Py_ssize_t arm
    for arm in range(now.arms):
        new_trials = larger(now.trials[arm] - past[arm].trials, now.deferred[arm] - past[arm].deferred[0])
        expected += now.rates[arm] * new_trials
        has_rewards |= now.totals[arm] != 0
        deferred += now.deferred[arm]
    if not has_rewards:  # such hours tell no arm from another, and may have been an outage: only the test sees them
        for arm in range(now.arms):
            past[arm].trials, past[arm].matched = now.trials[arm], now.matched[arm]
    if not expected >= LEAST_REWARDS:
        return
    if deferred > 0 and periods.first_rate == 0:
        periods.first_rate = now.rate
    test_period(periods, period_z(past, now, variances))
    for arm in range(now.arms):
        contested[arm] = larger(past[arm].contested, now.contested[arm])
    find_gains(periods, past, now)
    for arm in range(now.arms):
        past[arm].contested = contested[arm]
    join_period(past, now, trials, totals, information)
    for arm in range(now.arms):
        past[arm].total += new_total(past, now, arm)
        past[arm].trials, past[arm].matched = now.trials[arm], larger(past[arm].matched, now.matched[arm])
        past[arm].effective_trials, past[arm].effective_total = trials[arm], totals[arm]
        past[arm].information = information[arm]
    periods.prompt, periods.count = larger(periods.prompt, now.prompt), periods.count + 1
    if deferred > 0:
        add_span(periods, past, rows, now, next_hour, waits)
