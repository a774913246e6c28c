import pytest
import zarr
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def cluster():
    """Two real worker processes on loopback."""
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """A client that is not the default one, so a call runs on it only when it is passed."""
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def store(tmp_path):
    """A function that writes X and y to a new zarr group, and returns its path."""

    def write(x, y=None, chunk=1000, name=None, **others):
        path = tmp_path / (name or f"data{len(list(tmp_path.iterdir()))}.zarr")
        group = zarr.open_group(path, mode="w")
        for key, values in {"X": x, "y": y, **others}.items():
            if values is not None:
                group.create_array(key, data=values, chunks=(chunk, *values.shape[1:]))
        return str(path)

    return write
