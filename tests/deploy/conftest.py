import pytest

from tests.cluster import helpers
from tests.cluster.conftest import start  # noqa: F401


@pytest.fixture
def folder(tmp_path):
    """The folder in which processes start, with a small `train.zarr` in it."""
    helpers.write(tmp_path / "train.zarr", *helpers.rows(2000))
    return tmp_path
