import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which are not ours to distribute."""
    if not os.environ.get("TOSSUP_DATA"):
        pytest.skip("TOSSUP_DATA does not name the folder of real data")
    return Path(os.environ["TOSSUP_DATA"])
