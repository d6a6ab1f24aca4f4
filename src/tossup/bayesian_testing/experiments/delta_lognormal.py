from tossup.bayesian_testing._models import DELTA_LOGNORMAL
from tossup.bayesian_testing.experiments.base import BaseDataTest


class DeltaLognormalDataTest(BaseDataTest, model=DELTA_LOGNORMAL):
    """Revenue per visitor, where orders are lognormal. Integrated, or with few orders sampled."""
