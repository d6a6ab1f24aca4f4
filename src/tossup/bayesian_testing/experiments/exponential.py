from tossup.bayesian_testing._models import EXPONENTIAL
from tossup.bayesian_testing.experiments.base import BaseDataTest


class ExponentialDataTest(BaseDataTest, model=EXPONENTIAL):
    """The mean of waiting times, under a Gamma prior on their rate. Integrated exactly."""
