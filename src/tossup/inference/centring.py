"""Learn how much the data say about each latent whose prior depends on others, and rescale it to suit.

With nothing learnt, such a latent is non-centred. With much data it is centred. `Model._place` has the formula.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.program import Program


def recentre(program: Program, points: Floats, gradients: Floats, *others: Floats) -> None:
    """Refit the program's pseudo-data to these points, and move them and the `others` to the new coordinates.

    The slope of the log density, less the prior's, would be linear in the latent if the data were one normal
    observation of it. So a weighted regression of one on the other gives that observation.
    """
    rows = program.layout.is_rescaled
    frames = [program.frames(position) for position in (points, *others)]
    (deviation, centre, precision), old = frames[0], program.pseudo_data[:, rows]
    with np.errstate(all="ignore"):
        weights = 1 / (precision + old[0][:, np.newaxis])
        z, pull = centre + deviation, gradients[rows] / np.sqrt(weights) + precision * deviation
        sound = np.isfinite(z * pull * weights).all(axis=0)
        z, pull, weights = (part if sound.all() else part[:, sound] for part in (z, pull, weights))
        weights /= weights.sum(axis=1, keepdims=True)
        mean_z, mean_pull = _means(weights, z), _means(weights, pull)
        z -= mean_z[:, np.newaxis]
        weights *= z
        slope = np.maximum(-_means(weights, pull) / _means(weights, z), 0)
        new = np.array([slope, mean_pull + slope * mean_z])
        program.pseudo_data[:, rows] = np.where(np.isfinite(new).all(axis=0), new, old)
    for position, own in zip((points, *others), frames, strict=True):
        program.move_to_pseudo_data(position, own)


def _means(weights: Floats, values: Floats) -> Floats:
    return np.einsum("ij,ij->i", weights, values)  # type: ignore[no-any-return]
