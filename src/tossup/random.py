"""A `numpy.random.Generator` whose Beta, Gamma, normal, t and Dirichlet draws are vectorised.

>>> from tossup.random import default_rng
>>> default_rng(1).beta([198, 94], [304, 108], size=(20_000, 2)).mean(axis=0).round(2)
array([0.39, 0.47])
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._core.family import Family
from tossup._core.sampling.generator import dirichlet, draw

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Generator", "default_rng"]

Seed: TypeAlias = "int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None"

_BETA, _GAMMA, _NORMAL, _STUDENT_T = Family.BETA, Family.GAMMA, Family.NORMAL, Family.STUDENT_T  # looked up once
_DOUBLES = (np.float64, float, "float64", "d")


class Generator(np.random.Generator):
    """NumPy's generator, with seven methods replaced. They keep NumPy's signatures and errors.

    All lasting state is in the bit generator. The replaced methods give other draws than NumPy's do for
    the same seed.

    Parameters
    ----------
    bit_generator : numpy.random.BitGenerator
        The source of bits, which is shared rather than copied.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bit_generator,)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        """Draw from Beta distributions. See `numpy.random.Generator.beta`.

        Parameters
        ----------
        a, b : array_like
            The positive shapes.
        size : int or tuple of int, optional
            The result's shape. By default, that of the parameters once broadcast.

        Returns
        -------
        float or ndarray
            The draws: a float if the parameters are scalars and there is no `size`.
        """
        draws = draw(self.bit_generator, _BETA, a, b, size)
        return super().beta(a, b, size) if draws is None else draws

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw from Gamma distributions. See `numpy.random.Generator.gamma`.

        Parameters
        ----------
        shape, scale : array_like
            Neither may be negative. The mean is their product.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        float or ndarray
            As for `beta`.
        """
        draws = draw(self.bit_generator, _GAMMA, shape, scale, size)
        return super().gamma(shape, scale, size) if draws is None else draws

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Draw from Gamma distributions of scale 1. See `numpy.random.Generator.standard_gamma`.

        Parameters
        ----------
        shape : array_like
            Not negative. It is also the mean.
        size : int or tuple of int, optional
            As for `beta`.
        dtype : dtype
            float64, or float32, which is left to NumPy.
        out : ndarray, optional
            An array of that type to fill and return.

        Returns
        -------
        float or ndarray
            As for `beta`.
        """
        draws = draw(self.bit_generator, _GAMMA, shape, 1.0, size, out) if dtype in _DOUBLES else None
        return super().standard_gamma(shape, size, dtype, out) if draws is None else draws

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw from normal distributions. See `numpy.random.Generator.normal`.

        Parameters
        ----------
        loc, scale : array_like
            The mean and the standard deviation.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        float or ndarray
            As for `beta`.
        """
        draws = draw(self.bit_generator, _NORMAL, loc, scale, size)
        return super().normal(loc, scale, size) if draws is None else draws

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Draw from the standard normal distribution. See `numpy.random.Generator.standard_normal`.

        Parameters
        ----------
        size : int or tuple of int, optional
            The result's shape. By default, that of `out`, or a single draw.
        dtype : dtype
            As for `standard_gamma`.
        out : ndarray, optional
            As for `standard_gamma`.

        Returns
        -------
        float or ndarray
            The draws.
        """
        draws = draw(self.bit_generator, _NORMAL, 0.0, 1.0, size, out) if dtype in _DOUBLES else None
        return super().standard_normal(size, dtype, out) if draws is None else draws

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """Draw from Student's t distributions. See `numpy.random.Generator.standard_t`.

        Parameters
        ----------
        df : array_like
            The positive degrees of freedom.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        float or ndarray
            As for `beta`.
        """
        draws = draw(self.bit_generator, _STUDENT_T, df, 1.0, size)
        return super().standard_t(df, size) if draws is None else draws

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        """Draw from a Dirichlet distribution. See `numpy.random.Generator.dirichlet`.

        Parameters
        ----------
        alpha : array_like
            Flat, with a concentration for each category.
        size : int or tuple of int, optional
            How many sets of shares. By default, one.

        Returns
        -------
        ndarray
            With shape ``(*size, categories)``. The last axis sums to 1.
        """
        draws = dirichlet(self.bit_generator, alpha, size)
        return super().dirichlet(alpha, size) if draws is None else draws


def default_rng(seed: Seed = None) -> Generator:
    """Make a `Generator` from anything that `numpy.random.default_rng` accepts.

    Parameters
    ----------
    seed : int, SeedSequence, BitGenerator or Generator, optional
        By default, fresh entropy. Given one of NumPy's generators, the result shares its bit generator, and so
        advances it.

    Returns
    -------
    Generator
        `seed` itself, if it is one of tossup's already.
    """
    return seed if isinstance(seed, Generator) else Generator(np.random.default_rng(seed).bit_generator)


def stream_key(rng: Generator) -> NDArray[np.uint64]:
    """A key to a numbered family of independent streams, so that results need not depend on `workers`."""
    return rng.integers(2**64, size=4, dtype=np.uint64)
