import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The directory of reference data beside the checkout."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def washington(shared):
    import splitgeo as sg

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPLITGEO_DATA", str(shared / "data"))
        return sg.datasets.fetch_forested()


@pytest.fixture(scope="session")
def ames():
    import splitgeo as sg

    return sg.datasets.load_ames()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
