"""Choose, for each latent in a hierarchy, how far to centre it: dynamic rescaling (Kleppe, 2019).

Suppose that z ~ Normal(centre, 1 / precision), where the centre and the precision depend on other latents. If the data
say little about z, the posterior is a funnel, and z is best sampled *non-centred*, as (z - centre) * sqrt(precision).
If they say much, z is best sampled as it is, *centred*. One formula covers both cases and all between them.

Let the data act on z as one normal observation. Its *pseudo-data* are its precision P, and h, which is P times its
value. Given the other latents, z is then normal, with precision `precision + P`. The sampler's coordinate is z
standardised by that distribution:

    coordinate = (z - centre) * root - (h - P * centre) / root,    where root = sqrt(precision + P).

With no pseudo-data, that is non-centred. Such a latent is said to be *rescaled*. Its *centring terms* are the
deviation z - centre, the centre and the precision. `Model._make_point` goes from the coordinate to z, and
`Program.set_rescaled_coordinates` goes back. This module learns P and h. Any values leave the posterior unchanged.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.program import Program


def recentre(program: Program, points: Floats, gradients: Floats, also_move: Floats | None = None) -> None:
    """Refit the program's pseudo-data to these points. Then convert them, and `also_move`, to the new coordinates.

    If the data were one normal observation, their score (the derivative of their log likelihood) would be h - P z. So
    a weighted regression of the score on z gives P and h.
    """
    rows = program.layout.is_rescaled
    positions = [points] if also_move is None else [points, also_move]
    terms = [program.centring_terms(position) for position in positions]
    deviation, centre, precision = terms[0]
    old = program.pseudo_data[:, rows]
    with np.errstate(all="ignore"):
        # Each point is weighted by z's conditional variance there.
        weights = 1 / (precision + old[0][:, np.newaxis])
        z = centre + deviation
        # The gradient with respect to z, less the prior's part of it, is the data's score.
        score = gradients[rows] / np.sqrt(weights) + precision * deviation
        is_finite = np.isfinite(z * score * weights).all(axis=0)
        if not is_finite.all():
            z, score, weights = z[:, is_finite], score[:, is_finite], weights[:, is_finite]
        weights /= weights.sum(axis=1, keepdims=True)
        mean_z, mean_score = _row_dots(weights, z), _row_dots(weights, score)
        z -= mean_z[:, np.newaxis]
        weighted_z = np.multiply(weights, z, out=weights)
        data_precision = np.maximum(-_row_dots(weighted_z, score) / _row_dots(weighted_z, z), 0)
        new = np.array([data_precision, mean_score + data_precision * mean_z])
        program.pseudo_data[:, rows] = np.where(np.isfinite(new).all(axis=0), new, old)
    for position, own_terms in zip(positions, terms, strict=True):
        program.set_rescaled_coordinates(position, own_terms)


def _row_dots(first: Floats, second: Floats) -> Floats:
    result: Floats = np.einsum("ij,ij->i", first, second)
    return result
