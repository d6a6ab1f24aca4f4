"""The seven test classes, each in the module where bayesian-testing has it."""

from tossup.bayesian_testing.experiments.binary import BinaryDataTest
from tossup.bayesian_testing.experiments.delta_lognormal import DeltaLognormalDataTest
from tossup.bayesian_testing.experiments.delta_normal import DeltaNormalDataTest
from tossup.bayesian_testing.experiments.discrete import DiscreteDataTest
from tossup.bayesian_testing.experiments.exponential import ExponentialDataTest
from tossup.bayesian_testing.experiments.normal import NormalDataTest
from tossup.bayesian_testing.experiments.poisson import PoissonDataTest

__all__ = [
    "BinaryDataTest",
    "DeltaLognormalDataTest",
    "DeltaNormalDataTest",
    "DiscreteDataTest",
    "ExponentialDataTest",
    "NormalDataTest",
    "PoissonDataTest",
]
