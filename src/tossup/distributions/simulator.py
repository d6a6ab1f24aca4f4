"""What `Hurdle` and `Dirichlet` share: they have no density in closed form, and one kernel draws from both.

That kernel can rank the arms as it draws, so a comparison need not keep the draws.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._checks import Floats
from tossup._core.family import Family
from tossup._core.sampling import composite as kernels
from tossup.distributions.base import Parametric

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup.random import Generator


class Composite(Parametric):
    """Random variables that are built from several others, and drawn by one kernel, an experiment at a time."""

    __slots__ = ()

    def _scores(self) -> Floats:
        """What each category is worth, for a family that has categories."""
        return np.empty(0)

    def simulator(self, rng: Generator) -> Simulator:
        """The kernel that draws from these variables.

        Parameters
        ----------
        rng : Generator
            Gives the key to the kernel's streams, and is advanced.

        Returns
        -------
        Simulator
            Its `run` draws from one experiment.
        """
        from tossup.random import stream_key

        arms = self.batch_shape[-1] if self.batch_shape else 1
        stacked = np.asarray(self._parameters).reshape(len(self._parameters), math.prod(self.batch_shape[:-1]), arms)
        experiments = np.ascontiguousarray(stacked.transpose(1, 2, 0))
        return Simulator(self.family, experiments, self._scores(), stream_key(rng))

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        simulator = self.simulator(rng)
        draws = math.prod(shape[: len(shape) - len(self.batch_shape)])
        out = np.empty((*simulator.experiments.shape[:2], draws))
        if out.size:
            for index in range(len(out)):
                simulator.run(experiment=index, stream=index, draws=draws, kept=out[index])
        return out.transpose(2, 0, 1).reshape(shape)


class Simulator(NamedTuple):
    """The arguments of the kernel that draws from a `Composite`."""

    family: Family
    experiments: Floats  # the parameters, with axes (experiment, arm, parameter)
    scores: Floats
    key: NDArray[np.uint64]  # from `stream_key`

    def run(
        self,
        experiment: int,
        stream: int,
        draws: int,
        *,
        minimize: bool = False,
        kept: Floats | None = None,
        sums: Floats | None = None,
    ) -> None:
        """Draw from one experiment on a numbered stream, into `kept`, or adding to the `sums` that rank its arms."""
        parameters = self.experiments[experiment]
        kernels.simulate(self.family, parameters, self.scores, self.key, stream, draws, minimize, kept, sums)
