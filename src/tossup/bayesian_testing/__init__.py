"""A drop-in for the bayesian-testing package: change ``bayesian_testing`` to this in your imports.

docs/migration.md lists each difference. One table, in `_models`, describes the seven models; the classes
and functions are made from it.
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
