"""`LiftPrior`: how large true lifts tend to be.

Its lifts follow Student's t, which is held as a mixture of a few normals. Under each normal, the arms lie independently
about a common level. `pooled` turns that into a joint posterior, and `history` fits the t to past experiments.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import Floats, broadcast, listing, real_number, whole_number
from tossup._core.integrating.pooling import Form
from tossup._display import interval, json_number, number
from tossup.distributions.density import Integrable
from tossup.distributions.history import (
    NARROWEST,
    SPREADS,
    WIDEST,
    fit_centre,
    fit_student_t,
    normal_likelihoods,
    spread_weights,
    three_digits,
)
from tossup.distributions.labels import align
from tossup.distributions.means import StudentT
from tossup.distributions.pooled import Pooled, Spreads
from tossup.distributions.skew import without_skew

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

_FORMAT = "tossup.LiftPrior"
_VERSIONS = (1, 2)  # Version 2 added the mean.

_FEWEST_EXPERIMENTS = 3  # A fit has as many parameters.
_PERCENTAGE_LIKE = 0.7  # Typical lifts and errors over 70% are far likelier to be percentages than fractions.
_LARGEST_LIFT = 1e100  # A measured lift is squared and divided by a small variance, which must not overflow.

# How a t is divided into normals.
_NEARLY_NORMAL_DF = 1e4  # From here up, one normal serves.
_WIDEST_STEP = 0.5  # between the logs of two neighbouring spreads
_STEP_IN_DEVIATIONS = 1.1  # The trapezoid rule is accurate on a bell that has about a node for each deviation.
_MOST_ARMS_RESOLVED = 100  # More arms than this get no finer steps, which bounds the work.
_NEGLIGIBLE_WEIGHT = 1e-5  # Lighter narrow normals are dropped. Wide ones stay, since data may call for them.


@dataclass(frozen=True, init=False, repr=False)
class LiftPrior:
    """A belief about the true lift of a variant over the control: where it is centred, and how large it tends to be.

    Under a flat prior, the arm that leads has usually been lucky too, so its lift is overstated. This prior draws the
    arms together by as much as their data are weak. Pass it as ``lift_prior=``.

    Parameters
    ----------
    sd : float, optional
        The standard deviation of true lifts, as a fraction: 0.05 is 5%.
    scale : float, optional
        In place of `sd`, the scale of a Student's t. From 0.0001 to 2.
    df : float
        That t's degrees of freedom, from 0.5. Few of them mean that some experiments have far larger lifts than most.
        The default is a normal distribution.
    mean : float
        The centre of true lifts, such as -0.02 if most changes do a little harm. It is a change in the metric, also
        where lower is better. The control is the first arm, unless the call names another; at 0, it does not matter.
    experiments : int
        How many it was fitted to, which is only for reports.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts([400, 460], 10_000)
    >>> ts.compare(posterior).lift[1].round(3)
    np.float64(0.15)
    >>> ts.compare(posterior, lift_prior=ts.LiftPrior(sd=0.05)).lift[1].round(3)
    np.float64(0.051)
    """

    scale: float
    df: float
    experiments: int
    mean: float

    def __init__(
        self,
        sd: float | None = None,
        *,
        scale: float | None = None,
        df: float = math.inf,
        mean: float = 0.0,
        experiments: int = 0,
    ) -> None:
        if (sd is None) == (scale is None):
            raise TypeError("a LiftPrior takes either sd or scale, as in LiftPrior(sd=0.05)")
        name, size = ("scale", scale) if sd is None else ("sd", sd)
        size = real_number(size, name)
        df = math.inf if df == math.inf else real_number(df, "df")
        if not NARROWEST <= size <= WIDEST:
            raise ValueError(f"{name} must be a fraction from {NARROWEST:g} to {WIDEST:g}, not {size:g}; 5% is 0.05")
        if df < 0.5 or (sd is not None and df <= 2):
            raise ValueError(f"df must be at least 0.5, and over 2 for there to be an sd; it is {df:g}")
        scale = size if sd is None else max(size * math.sqrt(1 - 2 / df), NARROWEST)
        mean = real_number(mean, "mean")
        if not -1 < mean < 1:
            raise ValueError(f"mean must be a fraction between -1 and 1, not {mean:g}; -2% is -0.02")
        # The class is frozen, so its fields cannot be assigned in the ordinary way.
        vars(self).update(scale=scale, df=df, mean=mean, experiments=whole_number(experiments, "experiments"))

    @property
    def sd(self) -> float:
        """The standard deviation of true lifts, which is infinite for 2 degrees of freedom or fewer."""
        return self.scale / math.sqrt(1 - 2 / self.df) if self.df > 2 else math.inf

    @classmethod
    def fit(cls, past: Any, std_errors: ArrayLike | None = None, *, metric: str | None = None) -> Self:
        """Learn the size of true lifts, and how heavy their tails are, from all past experiments: the losers too.

        Their centre stays at 0 unless the history shows, at the 5% level, that it lies elsewhere. That takes a control:
        the one that an analysis names, or the first arm of a posterior.

        Parameters
        ----------
        past : Analysis, posterior, list of posteriors, or array_like
            An analysis with an experiment for each value of `by`, of which those with a sample-ratio mismatch are
            left out; posteriors, with a batch of experiments or one each; or measured lifts, as fractions.
        std_errors : array_like, optional
            Those of the measured lifts.
        metric : str, optional
            Which of an analysis's metrics to use, if it has several.

        Returns
        -------
        LiftPrior
            It is wider and heavier-tailed for a short history, which says less.

        Examples
        --------
        >>> ts.LiftPrior.fit([0.01, -0.04, 0.12, 0.03, -0.01, 0.0, 0.05, -0.06], std_errors=0.03).experiments
        8
        """
        if std_errors is not None:
            measured, errors = _read_measurements(past, std_errors)
            mean = fit_centre(measured, errors)
            likelihoods = normal_likelihoods(measured - mean, errors)
        else:
            batches = _read_posteriors(past, metric)
            has_control = getattr(past, "control", 0) is not None
            mean = _fitted_centre(batches) if has_control and batches else 0.0
            likelihoods = _spread_likelihoods(batches, mean)
        if len(likelihoods) < _FEWEST_EXPERIMENTS:
            advice = "; analyze takes the column that names them as by=" if hasattr(past, "by") else ""
            raise ValueError(
                f"fitting takes at least {_FEWEST_EXPERIMENTS} sound experiments with two arms or more, not "
                f"{len(likelihoods)}{advice}"
            )
        scale, df = fit_student_t(likelihoods)
        return cls(scale=scale, df=df, mean=mean, experiments=len(likelihoods))

    def components(self, arms: int = 2) -> tuple[Floats, Floats]:
        """The normal distributions that it is a mixture of.

        Parameters
        ----------
        arms : int
            In the experiment. More of them pin its spread down, and so need finer steps.

        Returns
        -------
        weights, deviations : ndarray
            Each one's chance, and its standard deviation of the lift.
        """
        return _components(self.scale, self.df, whole_number(arms, "arms"))

    def pool(self, posterior: Integrable, control: int = 0) -> Pooled:
        """Apply it to arms that were estimated apart, as ``lift_prior=`` does.

        Parameters
        ----------
        posterior : Beta, Gamma, Normal or StudentT
            With the arms on its last axis. A prior that its rates share becomes the prior on their common level.
        control : int
            The position of the arm that the others are expected to have a lift of `mean` over.

        Returns
        -------
        Pooled
            Their joint posterior.
        """
        if isinstance(posterior, Pooled):
            raise TypeError("the posterior is pooled already; leave lift_prior out, or pool its .unpooled")
        if not isinstance(posterior, Integrable):
            raise TypeError(
                f"a LiftPrior pools a Beta, Gamma, Normal or StudentT, not {type(posterior).__name__}; "
                "for revenue, use StudentT, or Mean in analyze"
            )
        if posterior.batch_shape[-1:] < (2,):
            raise ValueError(f"pooling takes two arms or more, but the posterior's shape is {posterior.batch_shape}")
        arms = posterior.batch_shape[-1]
        if whole_number(control, "control") >= arms:
            raise ValueError(f"control is {control}, but the arms are numbered 0 to {arms - 1}")
        weights, deviations = _components(self.scale, self.df, arms)
        return _pooled(posterior, weights, deviations, mean=self.mean, control=control, description=self)

    def to_dict(self) -> dict[str, Any]:
        """The prior as plain JSON types.

        Returns
        -------
        dict
            Its "scale", "df" (None for a normal), "mean" and "experiments", with the "format" and its "version".
        """
        fields = {"scale": self.scale, "df": json_number(self.df), "mean": self.mean, "experiments": self.experiments}
        return {"format": _FORMAT, "version": _VERSIONS[-1], **fields}

    def to_json(self) -> str:
        """Save it.

        Returns
        -------
        str
            What `from_json` reads.
        """
        import json

        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Open a saved prior.

        Parameters
        ----------
        text : str or bytes
            From `to_json`.

        Returns
        -------
        LiftPrior
            Equal to the one that was saved.
        """
        if not isinstance(text, str | bytes | bytearray):
            raise TypeError(f"from_json takes the text that to_json gave, not {type(text).__name__}")
        try:
            return cls(**_saved_fields(text))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"this is not the JSON of a LiftPrior, at version {_VERSIONS[-1]} or earlier: {error}. "
                f"The text begins {text[:80]!r}"
            ) from None

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        fields = f"sd={self.scale:.6g}" if self.df == math.inf else f"scale={self.scale:.6g}, df={self.df:g}"
        if self.mean:
            fields += f", mean={self.mean:.6g}"
        return f"LiftPrior({fields}): {self}"

    @cached_property
    def _text(self) -> str:
        weights, deviations = self.components()
        # Tabulate the chance that a lift is within each distance of the centre, and read two quantiles from that.
        distances = self.scale * np.geomspace(0.5, 1e3, 200)
        within = np.vectorize(math.erf)(distances[:, np.newaxis] / deviations / math.sqrt(2)) @ weights

        def central_range(chance: float) -> str:
            distance = np.interp(chance, within, distances)
            if self.mean:
                return f"from {interval(self.mean - distance, self.mean + distance, percent=True, signed=True)}"
            return f"within ±{number(distance, percent=True)}"

        source = f", from {self.experiments:,} experiments" if self.experiments else ""
        return f"half of true lifts are {central_range(0.5)}, and 95% {central_range(0.95)}{source}"


def _saved_fields(text: str | bytes) -> dict[str, Any]:
    """The constructor's arguments, from JSON. Raises ValueError, with the cause, for anything that is not a prior."""
    import json

    try:
        saved = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it cannot be read as JSON ({error})") from None
    if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
        raise ValueError(f'it must be an object whose "format" is "{_FORMAT}"')
    if type(saved.get("version")) not in (int, float) or saved["version"] not in _VERSIONS:
        raise ValueError(f'its "version" must be one of {listing(_VERSIONS)}')

    if saved["version"] == 1:
        saved["mean"] = 0.0
    if "df" in saved and saved["df"] is None:  # JSON has no infinity, so a normal's is stored as null.
        saved["df"] = math.inf
    fields = {}
    for name in ("scale", "df", "mean", "experiments"):
        if name not in saved:
            raise ValueError(f'it has no "{name}"')
        if type(saved[name]) not in (int, float):
            raise ValueError(f'its "{name}" must be a number')
        fields[name] = saved[name]
    return fields


def with_lift_prior(posterior: Any, lift_prior: LiftPrior | None, control: int = 0) -> Any:
    """Read a `lift_prior=` argument. One arm alone has nothing to be pooled with."""
    if not isinstance(lift_prior, LiftPrior | None):
        raise TypeError(f"lift_prior must be a LiftPrior, such as LiftPrior(sd=0.05), not {lift_prior!r}")
    is_alone = isinstance(posterior, Integrable) and posterior.batch_shape[-1:] < (2,)
    return posterior if lift_prior is None or is_alone else lift_prior.pool(posterior, control)


def centred_on_zero(prior: LiftPrior) -> LiftPrior:
    """The same prior with a mean of 0, for arms of which none is the control."""
    return LiftPrior(scale=prior.scale, df=prior.df, experiments=prior.experiments) if prior.mean else prior


def prior_offsets(mean: float, is_control: NDArray[np.bool_]) -> Floats:
    """How far the logs of the arms are expected to lie from their level, where lifts have this centre."""
    return np.where(is_control, -0.5, 0.5) * math.log1p(mean)


@lru_cache(maxsize=256)
def _components(scale: float, df: float, arms: int) -> tuple[Floats, Floats]:
    """The weights and standard deviations of the normals that make up a t."""
    weights, deviations = np.ones(1), np.array([scale])
    if df < _NEARLY_NORMAL_DF:
        # Each arm after the first says as much about the spread as one more degree of freedom does.
        step = min(_WIDEST_STEP, _STEP_IN_DEVIATIONS / math.sqrt(df + min(arms - 1, _MOST_ARMS_RESOLVED)))
        # These are how far the grid goes from the scale, in logs. The mixing density dies quickly below the scale,
        # but above it only as spread**-df, so that the upper end is where that has fallen to about exp(-30).
        reach_below = math.log1p(40 / df) / 2 + 2.5 / math.sqrt(df + 10)
        reach_above = 30 / df + 5 / math.sqrt(df)
        reach_above = max(min(reach_above, math.log(WIDEST / scale)), step)
        steps = np.arange(-math.ceil(reach_below / step), math.ceil(reach_above / step) + 1)
        deviations = scale * np.exp(step * steps)
        weights = spread_weights(deviations, scale, df)
        kept = (weights > _NEGLIGIBLE_WEIGHT) | (deviations > scale)
        weights = weights[kept] / weights[kept].sum()
        deviations = deviations[kept]
    weights.flags.writeable = deviations.flags.writeable = False
    return weights, deviations


def _pooled(
    posterior: Integrable, weights: Floats, deviations: Floats, *, mean: float, control: int, description: object
) -> Pooled:
    """The joint posterior, where lifts are a mixture of normals with these weights and standard deviations."""
    variances = (deviations * deviations / 2).reshape(1, -1, 1)  # A lift is between two arms, so each has half.
    spreads = Spreads(weights[np.newaxis], variances, of_lifts=True)
    if mean:
        offsets = prior_offsets(mean, np.arange(posterior.batch_shape[-1]) == control)
        spreads = spreads._replace(offsets=offsets.reshape(1, 1, -1))
    return Pooled(without_skew(posterior), spreads, description)


def _read_posteriors(past: Any, metric: str | None) -> list[Integrable]:
    """The batches of experiments in an analysis, a posterior or a list of them. Lone arms are left out."""
    batches = past.experiments(metric) if hasattr(past, "experiments") else past
    if isinstance(batches, Integrable):
        batches = [batches]
    if not isinstance(batches, list | tuple) or not all(isinstance(batch, Integrable) for batch in batches):
        raise TypeError(
            "past must be an Analysis, posteriors such as Beta.from_counts gives, or lifts with their "
            f"std_errors; it is {type(past).__name__}"
        )
    return [batch for batch in batches if batch.batch_shape[-1:] > (1,)]


def _fitted_centre(batches: Sequence[Integrable]) -> float:
    """The centre of true lifts. Each experiment gives one measurement: its variants' average against its first arm."""
    log_ratios, errors, narrowings = [], [], []
    for batch in batches:
        arms = without_skew(batch)
        moments = (arms.loc, arms.scale) if isinstance(arms, StudentT) else (arms.mean(), arms.std())
        means, deviations = (np.reshape(each, (-1, batch.batch_shape[-1])) for each in moments)
        variants = means.shape[1] - 1
        control, treated = means[:, 0], means[:, 1:].mean(axis=1)
        error = np.sqrt(deviations[:, 0] ** 2 + (deviations[:, 1:] ** 2).sum(axis=1) / variants**2)
        # A difference over the midpoint is nearly the log of a ratio. The error keeps the divisor away from 0.
        midpoint = np.hypot((control + treated) / 2, error / 2)
        log_ratios.append((treated - control) / midpoint)
        errors.append(error / midpoint)
        narrowings.append(np.full(len(means), math.sqrt((1 + 1 / variants) / 2)))
    centre = fit_centre(np.concatenate(log_ratios), np.concatenate(errors), np.concatenate(narrowings))
    return three_digits(math.expm1(centre))


def _spread_likelihoods(batches: Sequence[Integrable], mean: float) -> Floats:
    """Each experiment's likelihood under each of `SPREADS`. Under equal weights, that is each spread's posterior."""
    rows = [np.empty((0, len(SPREADS)))]
    for batch in batches:
        pooled = _pooled(batch, np.ones(len(SPREADS)), SPREADS, mean=mean, control=0, description=None)
        for start in range(0, math.prod(batch.batch_shape[:-1]), pooled.chunk):
            rows.append(pooled.mixture(slice(start, start + pooled.chunk), Form.MARGINS).spread_chances)
    return np.concatenate(rows)


def _read_measurements(lifts: ArrayLike, std_errors: ArrayLike) -> tuple[Floats, Floats]:
    """Measured lifts and their standard errors, as checked flat arrays."""
    aligned, _ = align([lifts, std_errors])
    measured, errors = (values.ravel() for values in broadcast(("lifts", "std_errors"), *aligned))
    valid = (np.abs(measured) < _LARGEST_LIFT) & (errors < _LARGEST_LIFT) & (errors > 0)
    if not valid.all():
        row = np.argmin(valid)
        raise ValueError(
            f"lift {row} is {measured[row]:g} with a standard error of {errors[row]:g}; both must be finite, and the "
            f"error positive. Neither may reach {_LARGEST_LIFT:g}"
        )
    if len(measured) and min(np.median(np.abs(measured)), 2 * np.median(errors)) > _PERCENTAGE_LIKE:
        raise ValueError("the lifts and their errors look like percentages; write 5% as 0.05")
    return measured, errors
