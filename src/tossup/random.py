"""A `numpy.random.Generator` whose draws from the usual posteriors and counts are vectorised.

Each replaced method offers its arguments to the compiled `draw`. That gives None for any that are invalid or extreme,
before it has used a random bit, and NumPy's own method then answers or raises. Parameters are typed as Any, because
NumPy's types for them are private.

>>> from tossup.random import default_rng
>>> default_rng(1).beta([198, 94], [304, 108], size=(20_000, 2)).mean(axis=0).round(2)
array([0.39, 0.47])
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from tossup._core.family import Family
from tossup._core.sampling.generator import Source, dirichlet, draw

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

__all__ = ["Generator", "default_rng"]

Seed: TypeAlias = "int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None"
Size: TypeAlias = "SupportsIndex | Sequence[SupportsIndex] | None"

# These are looked up once, because a single draw takes only a few such lookups.
_BETA, _GAMMA, _NORMAL, _STUDENT_T = Family.BETA, Family.SCALED_GAMMA, Family.NORMAL, Family.STUDENT_T
_LOG_NORMAL, _CHI_SQUARE = Family.LOG_NORMAL, Family.CHI_SQUARE
_BINOMIAL, _POISSON, _NEGATIVE_BINOMIAL = Family.BINOMIAL, Family.POISSON, Family.NEGATIVE_BINOMIAL
_AS_INTEGERS = True  # It is passed by position, because a keyword would slow a single draw.
_DOUBLES = (np.float64, float, "float64", "d")  # the usual ways to ask for the one dtype that the kernels draw


class Generator(np.random.Generator):
    """NumPy's generator, with twelve methods replaced. They keep NumPy's signatures and errors.

    All lasting state is in the bit generator. The replaced methods give other draws than NumPy's do for
    the same seed.

    Parameters
    ----------
    bit_generator : numpy.random.BitGenerator
        The source of bits, which is shared rather than copied.

    Attributes
    ----------
    source : object
        The bit generator, as tossup's kernels read it.
    """

    __slots__ = ("source",)

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self.source = Source(bit_generator)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bit_generator,)

    def beta(self, a: Any, b: Any, size: Size = None) -> Any:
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
        draws = draw(self.source, _BETA, (a, b), size)
        return super().beta(a, b, size) if draws is None else draws

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Any:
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
        draws = draw(self.source, _GAMMA, (shape, scale), size)
        return super().gamma(shape, scale, size) if draws is None else draws

    def standard_gamma(self, shape: Any, size: Size = None, dtype: Any = np.float64, out: Any = None) -> Any:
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
        draws = draw(self.source, _GAMMA, (shape, 1.0), size, out) if dtype in _DOUBLES else None
        return super().standard_gamma(shape, size, dtype, out) if draws is None else draws

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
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
        draws = draw(self.source, _NORMAL, (loc, scale), size)
        return super().normal(loc, scale, size) if draws is None else draws

    def standard_normal(self, size: Size = None, dtype: Any = np.float64, out: Any = None) -> Any:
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
        draws = draw(self.source, _NORMAL, (0.0, 1.0), size, out) if dtype in _DOUBLES else None
        return super().standard_normal(size, dtype, out) if draws is None else draws

    def standard_t(self, df: Any, size: Size = None) -> Any:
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
        draws = draw(self.source, _STUDENT_T, (df, 0.0, 1.0), size)
        return super().standard_t(df, size) if draws is None else draws

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Any:
        """Draw from lognormal distributions. See `numpy.random.Generator.lognormal`.

        Parameters
        ----------
        mean, sigma : array_like
            The mean and the standard deviation of the logarithm.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        float or ndarray
            As for `beta`.
        """
        draws = draw(self.source, _LOG_NORMAL, (mean, sigma), size)
        return super().lognormal(mean, sigma, size) if draws is None else draws

    def chisquare(self, df: Any, size: Size = None) -> Any:
        """Draw from chi-squared distributions. See `numpy.random.Generator.chisquare`.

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
        draws = draw(self.source, _CHI_SQUARE, (df,), size)
        return super().chisquare(df, size) if draws is None else draws

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        """Draw from Binomial distributions. See `numpy.random.Generator.binomial`.

        Parameters
        ----------
        n : array_like
            Whole numbers of trials.
        p : array_like
            Each trial's chance of success.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        int or ndarray
            The counts: an int if the parameters are scalars and there is no `size`.
        """
        draws = draw(self.source, _BINOMIAL, (n, p), size, None, _AS_INTEGERS)
        return super().binomial(n, p, size) if draws is None else draws

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Any:
        """Draw from Poisson distributions. See `numpy.random.Generator.poisson`.

        Parameters
        ----------
        lam : array_like
            The mean count, which may be 0.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        int or ndarray
            The counts: an int if the parameters are scalars and there is no `size`.
        """
        draws = draw(self.source, _POISSON, (lam,), size, None, _AS_INTEGERS)
        return super().poisson(lam, size) if draws is None else draws

    def negative_binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        """Draw from negative binomial distributions. See `numpy.random.Generator.negative_binomial`.

        Parameters
        ----------
        n : array_like
            The positive number of successes before which failures are counted. It need not be whole.
        p : array_like
            Each trial's chance of success.
        size : int or tuple of int, optional
            As for `beta`.

        Returns
        -------
        int or ndarray
            The counts: an int if the parameters are scalars and there is no `size`.
        """
        draws = draw(self.source, _NEGATIVE_BINOMIAL, (n, p), size, None, _AS_INTEGERS)
        return super().negative_binomial(n, p, size) if draws is None else draws

    def dirichlet(self, alpha: Any, size: Size = None) -> Any:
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
        draws = dirichlet(self.source, alpha, size)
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
    return rng.source.key()
