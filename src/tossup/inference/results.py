"""What `infer` gives: particles that also say how they were made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.sampling import mixing
from tossup._display import Report, frozen
from tossup.particles import Particles, Weights

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats


class Run(NamedTuple):
    derived: Collection[str]
    stopped_by: str | None
    divergences: int = 0


class Inferred(Particles):
    """The particles that `infer` found.

    Parameters
    ----------
    values : mapping of str to ndarray
        The latents, and what the model returned.
    weights : Weights
        Theirs.
    run : Run
        How the model ran.
    """

    def __init__(self, values: Mapping[str, NDArray[Any]], weights: Weights, run: Run) -> None:
        super().__init__(values, weights, derived=run.derived)
        self._run = run

    @property
    def compiled(self) -> bool:
        """Whether the model was traced and ran as a tape. If not, the function itself was called at every step."""
        return self._run.stopped_by is None

    @property
    def trace_error(self) -> str | None:
        """What stopped the trace, and on which line; or None if the model was compiled."""
        return self._run.stopped_by

    @property
    def divergences(self) -> int:
        """How many Hamiltonian moves broke down while these draws were made."""
        return self._run.divergences

    def _report(self) -> Report:
        report, way = super()._report(), "compiled" if self.compiled else f"in Python: {self.trace_error}"
        diverged = f" {self.divergences:,} moves diverged." if self.divergences else ""
        return report._replace(notes=[*report.notes, f"The model ran {way}.{diverged}"])


class Chains(Inferred):
    """Equally weighted draws from Markov chains, laid end to end. Standard errors allow for that.

    Parameters
    ----------
    values : mapping of str to ndarray
        The latents, and what the model returned.
    weights : Weights
        Theirs.
    run : Run
        How the model ran.
    chains : int
        How many chains there are.
    """

    def __init__(self, values: Mapping[str, NDArray[Any]], weights: Weights, run: Run, chains: int) -> None:
        super().__init__(values, weights, run)
        self._chains = chains
        self._r_hat: dict[str, Floats] = {}
        self._ess_bulk: dict[str, Floats] = {}
        for name, trace in self.traces.items():
            entries = np.moveaxis(trace.reshape(*trace.shape[:2], -1), -1, 0)
            found = np.transpose([diagnose(entry) for entry in entries]).reshape(2, *trace.shape[2:])
            self._r_hat[name], self._ess_bulk[name] = found

    @property
    def r_hat(self) -> Mapping[str, Any]:
        """For each value, the rank-normalised split R-hat: near 1 when the chains agree."""
        return frozen(self._r_hat)

    @property
    def ess_bulk(self) -> Mapping[str, Any]:
        """For each value, the number of independent draws that the chains are worth."""
        return frozen(self._ess_bulk)

    @property
    def chains(self) -> int:
        """How many chains there are."""
        return self._chains

    @property
    def traces(self) -> dict[str, NDArray[Any]]:
        """The values, with axes (chain, draw, ...)."""
        return {name: v.reshape(self._chains, -1, *v.shape[1:]) for name, v in self.values.items()}

    def to_arviz(self) -> Any:
        """Hand the chains to ArviZ, which must be installed.

        Returns
        -------
        InferenceData or DataTree
            Whichever that version of ArviZ uses, with the traces as its posterior.
        """
        import arviz

        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=self.traces)
        return arviz.from_dict({"posterior": self.traces})

    def _diagnostics(self) -> str:
        r_hat = max(np.max(r_hat) for r_hat in self.r_hat.values())
        draws = len(self) // self._chains
        return f"{self._chains} chains of {draws:,} draws: effective size {self.ess:,.0f}, R-hat up to {r_hat:.3f}."


def diagnose(trace: NDArray[Any]) -> tuple[float, float]:
    """Rank-normalised R-hat and bulk effective size of one scalar's trace, with axes (chain, draw)."""
    half = trace.shape[1] // 2
    halves = np.hstack([trace[:, :half], trace[:, -half:]]).astype(float)
    with np.errstate(invalid="ignore"):
        folded = np.nan_to_num(np.abs(halves - np.median(halves)))
    r_hats, sizes = mixing.diagnose(np.array([_normal_scores(halves), _normal_scores(folded)]))
    return float(r_hats.max()), float(sizes[0])


def _normal_scores(values: Floats) -> Floats:
    from scipy import special

    _, inverse, ties = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    scores: Floats = special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[inverse].reshape(values.shape)
    return scores
