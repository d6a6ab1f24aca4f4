from tossup.bayesian_testing._models import BINARY
from tossup.bayesian_testing.experiments.base import BaseDataTest


class BinaryDataTest(BaseDataTest, model=BINARY):
    """Conversions, under a Beta prior. Integrated exactly."""
