"""A drop-in for the bayesian-testing package: change ``bayesian_testing`` to this in your imports.

docs/migration.md lists each difference.

_models               one table that describes the seven models; the classes and functions are made from it
_docstrings           their docstrings, from the same table
_variants, _sums      check, reduce and merge one variant's data
_means                the normal-inverse-Gamma model, which three of them share
_revenues             the two delta models, by Fourier series
_solvers              from posteriors to chances, losses and intervals, rounded as the package does
experiments, metrics  the package's own modules and names, with `utilities`
"""

from tossup._config import __version__
from tossup.bayesian_testing.experiments import (
    BinaryDataTest,
    DeltaLognormalDataTest,
    DeltaNormalDataTest,
    DiscreteDataTest,
    ExponentialDataTest,
    NormalDataTest,
    PoissonDataTest,
)

__all__ = [
    "BinaryDataTest",
    "DeltaLognormalDataTest",
    "DeltaNormalDataTest",
    "DiscreteDataTest",
    "ExponentialDataTest",
    "NormalDataTest",
    "PoissonDataTest",
    "__version__",
]
