from tossup.bayesian_testing._models import DELTA_NORMAL
from tossup.bayesian_testing.experiments.base import BaseDataTest


class DeltaNormalDataTest(BaseDataTest, model=DELTA_NORMAL):
    """Revenue per visitor, where orders are normal. Integrated, or with few orders sampled."""
