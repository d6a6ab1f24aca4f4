from tossup.bayesian_testing._models import NORMAL
from tossup.bayesian_testing.experiments.base import BaseDataTest


class NormalDataTest(BaseDataTest, model=NORMAL):
    """The mean of real values, under a normal-inverse-Gamma prior. Integrated exactly."""
