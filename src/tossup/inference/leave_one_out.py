"""How well a model predicts each datum from all of the others, without refitting (Vehtari, Gelman and Gabry, 2017).

Dividing each draw's weight by one datum's likelihood gives the posterior without that datum. Those weights can have a
heavy tail, so the largest are replaced by the quantiles of a Pareto fit, whose shape k says whether that is enough.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import Report, Result, json_number, number
from tossup._estimate import estimate
from tossup.particles import pareto
from tossup.particles.weights import warn_unreliable

if TYPE_CHECKING:
    from tossup._checks import Floats

_MAX_PARETO_K = 0.7  # Above this, that paper finds a datum's estimate unreliable.


@dataclass(frozen=True, repr=False, eq=False)
class LeaveOneOut(Result):
    """What `loo` gives.

    Attributes
    ----------
    elpd : float
        The expected log predictive density: the sum of `pointwise`. Higher is better.
    std_error : float
        Its standard error, from how the data vary.
    effective_parameters : float
        By how much the fit to all of the data flatters the model, in log density.
    pointwise : ndarray
        The log density of each datum, as predicted from the others.
    pareto_k : ndarray
        For each datum. Above 0.7, the fit depends on it too much for its estimate to be trusted.
    observed : ndarray
        The data that were scored, end to end, but for those of a `factor`.
    """

    elpd: float
    std_error: float
    effective_parameters: float
    pointwise: Floats
    pareto_k: Floats
    observed: Floats

    def difference(self, other: LeaveOneOut) -> Any:
        """By how much this model predicts better than another, of the same data.

        Parameters
        ----------
        other : LeaveOneOut
            The other model's.

        Returns
        -------
        float
            The difference in `elpd`. Its `std_error` pairs the data, and so is usually far less than either model's.
        """
        if not isinstance(other, LeaveOneOut):
            raise TypeError(f"other must be what loo returns, not {type(other).__name__}")
        if other.pointwise.shape != self.pointwise.shape:
            raise ValueError(
                f"the models are of {self.pointwise.size:,} and {other.pointwise.size:,} data, not the same"
            )
        if self.observed.shape == other.observed.shape and not np.array_equal(self.observed, other.observed):
            raise ValueError("the models are of different data, or of data in different orders or on different scales")
        total, std_error = _total(self.pointwise - other.pointwise)
        return estimate(np.asarray(total), np.asarray(std_error))

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types.

        Returns
        -------
        dict
            The attributes by name.
        """
        to_json = np.vectorize(json_number, otypes=[object])
        return {name: to_json(value).tolist() for name, value in vars(self).items()}

    def _report(self) -> Report:
        row = [number(self.elpd, self.std_error), number(self.std_error), number(self.effective_parameters)]
        doubtful = np.count_nonzero(self.pareto_k > _MAX_PARETO_K)
        note = f"Of {self.pointwise.size:,} data, {doubtful or 'none'} had a Pareto k over {_MAX_PARETO_K}."
        return Report(["ELPD", "Std. error", "Effective parameters"], [row], [note], labels=0)


def _total(pointwise: Floats) -> tuple[float, float]:
    """The sum over the data, and its standard error."""
    return float(pointwise.sum()), math.sqrt(pointwise.size * pointwise.var())


def _log_mean(log_values: Floats, log_weights: Floats) -> float:
    """The log of the values' weighted mean."""
    weights = np.exp(log_weights - log_weights.max())
    terms = log_values + (log_weights - log_weights.max())
    return float(terms.max() + math.log(np.exp(terms - terms.max()).sum() / weights.sum()))


def leave_one_out(log_likelihoods: Floats, log_weights: Floats, observed: Floats) -> LeaveOneOut:
    """`log_likelihoods` has the draws on its first axis, and the data on the others."""
    by_datum = []
    for column in log_likelihoods.reshape(len(log_weights), -1).T:
        log_likelihood = np.ascontiguousarray(column)
        log_ratios = log_weights - log_likelihood
        top = log_ratios.max()
        tail = pareto.fit_tail(log_ratios, top)
        left_out = _log_mean(log_likelihood, pareto.smooth(log_ratios, top, tail))
        by_datum.append((left_out, _log_mean(log_likelihood, log_weights), tail.k))
    data_shape = log_likelihoods.shape[1:] or (1,)
    pointwise, in_sample, pareto_k = np.transpose(by_datum).reshape(3, *data_shape)
    if doubtful := np.count_nonzero(pareto_k > _MAX_PARETO_K):
        warn_unreliable(
            f"{doubtful:,} of {pareto_k.size:,} data have a Pareto k over {_MAX_PARETO_K}, so the fit depends on "
            "each too much for loo to stand in for leaving it out. Look at them, by pareto_k; or sum out latents that "
            "have one datum."
        )
    elpd, std_error = _total(pointwise)
    return LeaveOneOut(
        elpd=elpd,
        std_error=std_error,
        effective_parameters=float((in_sample - pointwise).sum()),
        pointwise=pointwise,
        pareto_k=pareto_k,
        observed=observed,
    )
