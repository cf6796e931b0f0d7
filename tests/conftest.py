import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NAOPIPE_TEST_DATA"):
        pytest.skip("NAOPIPE_TEST_DATA does not name a folder of real footage and labels")
    return Path(os.environ["NAOPIPE_TEST_DATA"]).resolve()
