"""What `infer` gives: particles that also say how they were made, and that predict and score their data."""

from __future__ import annotations

import math
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import fraction, listing, whole_number
from tossup._display import Report, frozen
from tossup.inference.compiled import replacement_arguments
from tossup.inference.leave_one_out import LeaveOneOut, leave_one_out
from tossup.inference.replay import Replay, select_data
from tossup.inference.summary import Summary, rank_normalised_r_hat_and_ess, summarise
from tossup.inference.to_arviz import to_arviz
from tossup.particles import Particles, Weights
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from numpy.typing import NDArray

    from tossup.particles.values import AxisLabels
    from tossup.random import Generator, Seed

# `loo` thins the draws until draws times data is at most this, which is 400 MB, but keeps at least about this many.
_MAX_LOO_NUMBERS, _MIN_LOO_DRAWS = 50_000_000, 1000


class Provenance(NamedTuple):
    """How a fit was made."""

    derived: Collection[str]
    labels: Mapping[str, AxisLabels]
    trace_error: str | None
    replay: Replay | None  # None after pickling, since a function may not survive that
    chains: int = 0  # the number of whole chains, which lie end to end at the start of the particles
    draws: int = 0  # in each chain
    divergences: int = 0


class Inferred(Particles):
    """The particles that `infer` found.

    Parameters
    ----------
    values : mapping of str to ndarray
        The latents, and what the model returned.
    weights : Weights
        Theirs.
    provenance : Provenance
        How the model ran.
    """

    def __init__(self, values: Mapping[str, NDArray[Any]], weights: Weights, provenance: Provenance) -> None:
        super().__init__(values, weights, derived=provenance.derived, labels=provenance.labels)
        self._provenance = provenance

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_provenance": self._provenance._replace(replay=None)}

    @property
    def compiled(self) -> bool:
        """Whether the model was traced and ran as a tape. If not, the function itself was called at every step."""
        return self._provenance.trace_error is None

    @property
    def trace_error(self) -> str | None:
        """What stopped the trace, and on which line; or None if the model was compiled."""
        return self._provenance.trace_error

    @property
    def divergences(self) -> int:
        """How many Hamiltonian trajectories broke down while these draws were made."""
        return self._provenance.divergences

    @property
    def _replay(self) -> Replay:
        if self._provenance.replay is None:
            raise ValueError("a fit that has been pickled or copied has its draws, but not its model; run infer again")
        return self._provenance.replay

    def summary(self, level: float = 0.95) -> Summary:
        """Tabulate every latent and derived quantity.

        Parameters
        ----------
        level : float
            The probability that each interval holds.

        Returns
        -------
        Summary
            Means, deviations, intervals, effective sizes and R-hat.
        """
        return summarise(self, fraction(level, "level"), self._provenance.chains, self._provenance.draws)

    def _equal_rows(self, size: int | None, rng: Generator) -> NDArray[np.intp]:
        """The rows of an equally weighted sample. If the weights are equal already, the draws keep their order."""
        size = len(self) if size is None else whole_number(size, "size", 1)
        if self.weighting.is_equal:
            return np.arange(size) * len(self) // size
        return rng.permutation(self.resample_indices(size, rng=rng))

    def predictive(
        self,
        name: str | None = None,
        size: int | None = None,
        *,
        data: Mapping[str, Any] | None = None,
        rng: Seed = None,
    ) -> NDArray[Any]:
        """Draw new data from the posterior predictive distribution.

        Parameters
        ----------
        name : str, optional
            That of an `observe`, if there are several.
        size : int, optional
            How many draws. By default, one for each particle.
        data : mapping, optional
            New values for the model's arguments, to predict at. Those that it only observes may be NaN.
        rng : seed or Generator, optional
            Makes them repeatable.

        Returns
        -------
        ndarray
            Equally weighted draws on the first axis, and then the shape of the data. They are NaN where a parameter
            is out of range. A `Categorical`'s are its codes.
        """
        generator = default_rng(rng)
        arguments = replacement_arguments(self._replay.data, data)
        if arguments is not None and self.labels:
            self._replay.check_labels(self.labels, arguments)
        rows = self._equal_rows(size, generator)
        return select_data(self._replay.replicates(rows, generator, arguments), name)

    def prior_predictive(self, name: str | None = None, size: int = 1000, *, rng: Seed = None) -> NDArray[Any]:
        """Draw the data that the model expected, before it had seen any.

        Parameters
        ----------
        name, size, rng : various
            As for `predictive`.

        Returns
        -------
        ndarray
            As for `predictive`.
        """
        return select_data(self._replay.prior_replicates(whole_number(size, "size", 1), default_rng(rng)), name)

    def loo(self, name: str | None = None) -> LeaveOneOut:
        """Score the model by leave-one-out cross-validation, with Pareto-smoothed importance sampling.

        Parameters
        ----------
        name : str, optional
            That of an `observe` or a `factor`. By default, every `observe` and every named `factor`, end to end.

        Returns
        -------
        LeaveOneOut
            With `elpd`, `std_error` and `pareto_k`.

        Warns
        -----
        UnreliableEstimateWarning
            If any datum's Pareto k is over 0.7.
        """
        rows = np.flatnonzero(self.log_weights > -np.inf)
        at_one_draw = self._replay.log_likelihoods(rows[:1])
        if not at_one_draw:
            raise ValueError("loo needs each datum's likelihood: use observe, or give a factor a name")
        if name is not None and name not in at_one_draw:
            raise ValueError(f"there are no data named {name!r}; the names are {listing(at_one_draw)}")
        data_count = sum(values.size for values in at_one_draw.values())
        max_draws = max(_MAX_LOO_NUMBERS // data_count, _MIN_LOO_DRAWS)
        rows = rows[:: math.ceil(len(rows) / max_draws)]
        by_name = self._replay.log_likelihoods(rows)
        if name is None and len(by_name) > 1:
            log_likelihoods = np.hstack([values.reshape(len(rows), -1) for values in by_name.values()])
        else:
            log_likelihoods = select_data(by_name, name)
        observed = [values.ravel() for key, (values, _) in self._replay.observed().items() if name in (None, key)]
        return leave_one_out(log_likelihoods, self.log_weights[rows], np.concatenate([[], *observed]))

    def to_arviz(self, *, data_groups: bool = True, rng: Seed = None) -> Any:
        """Hand the fit to ArviZ, which must be installed. Weighted particles are resampled, and make one chain.

        Parameters
        ----------
        data_groups : bool
            Whether to add the data, their log likelihoods, and draws from the posterior and prior predictive. Those
            have a number for each draw and each datum.
        rng : seed or Generator, optional
            Makes those draws repeatable.

        Returns
        -------
        InferenceData or DataTree
            Whichever that version of ArviZ uses.
        """
        generator = default_rng(rng)
        chains, draws = self._provenance.chains, self._provenance.draws
        if chains:
            rows = np.arange(chains * draws).reshape(chains, draws)
        else:
            rows = self._equal_rows(None, generator)[np.newaxis]
        return to_arviz(self, rows, self._provenance.replay if data_groups else None, generator)

    def _report(self) -> Report:
        report = super()._report()
        way = "compiled" if self.compiled else f"in Python: {self.trace_error}"
        diverged = f" {self.divergences:,} trajectories diverged." if self.divergences else ""
        return report._replace(notes=[*report.notes, f"The model ran {way}.{diverged}"])


class Chains(Inferred):
    """Equally weighted draws from Markov chains, laid end to end. Standard errors allow for that.

    Parameters
    ----------
    values : mapping of str to ndarray
        The latents, and what the model returned.
    weights : Weights
        Theirs.
    provenance : Provenance
        How the model ran.
    """

    @cached_property
    def _mixing(self) -> dict[str, NDArray[Any]]:
        """For each value, an array whose first axis has its R-hat and its effective sample size."""
        found = {}
        for name, trace in self.traces.items():
            entries = np.moveaxis(trace.reshape(*trace.shape[:2], -1), -1, 0)
            found[name] = np.transpose([rank_normalised_r_hat_and_ess(entry) for entry in entries]).reshape(
                2, *trace.shape[2:]
            )
        return found

    @property
    def r_hat(self) -> Mapping[str, Any]:
        """For each value, the rank-normalised split R-hat: near 1 when the chains agree."""
        return MappingProxyType({name: frozen(found[0]) for name, found in self._mixing.items()})

    @property
    def ess_bulk(self) -> Mapping[str, Any]:
        """For each value, the number of independent draws that the chains are worth."""
        return MappingProxyType({name: frozen(found[1]) for name, found in self._mixing.items()})

    @property
    def chains(self) -> int:
        """How many chains there are."""
        return self._provenance.chains

    @property
    def traces(self) -> dict[str, NDArray[Any]]:
        """The values, with axes (chain, draw, ...)."""
        return {name: v.reshape(self.chains, -1, *v.shape[1:]) for name, v in self.values.items()}

    def _diagnostics(self) -> str:
        r_hat = max(np.max(r_hat) for r_hat in self.r_hat.values())
        draws = self._provenance.draws
        return f"{self.chains} chains of {draws:,} draws: effective size {self.ess:,.0f}, R-hat up to {r_hat:.3f}."
