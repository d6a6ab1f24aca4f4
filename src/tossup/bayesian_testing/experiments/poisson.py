from tossup.bayesian_testing._models import POISSON
from tossup.bayesian_testing.experiments.base import BaseDataTest


class PoissonDataTest(BaseDataTest, model=POISSON):
    """The mean of counts, under a Gamma prior. Integrated exactly."""

    _rounds_sum = False
