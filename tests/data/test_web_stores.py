import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from dsgp.data import as_source
from tests.data.helpers import assert_rows, problem, read, rows_of, write_group

X, Y = problem()


class Bucket(SimpleHTTPRequestHandler):
    """Answers 403 for an absent key, and to a request whose query is not the server's."""

    def send_head(self):
        path, _, query = self.path.partition("?")
        if query != self.server.query or not Path(self.translate_path(path)).is_file():
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *args):
        pass


@pytest.fixture(params=["", "sv=1&sig=hush%2B4711"], ids=["public", "signed"])
def server(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.query = request.param
        root = f"http://127.0.0.1:{server.server_port}"
        server.url = lambda path: f"{root}/{path}?{request.param}".rstrip("?")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_is_read_and_a_lost_chunk_is_refused(server, zarr_format):
    write_group("data.zarr", 1000, zarr_format, X=X, y=Y)
    assert_rows(read(server.url("data.zarr")), X, Y)
    assert_rows(read(X, server.url("data.zarr/y")), X, Y)
    Path("data.zarr/y", "1" if zarr_format == 2 else "c/1").unlink()
    with pytest.raises(ValueError, match=r"rows 1000 to 1999.* is missing") as caught:
        read(server.url("data.zarr"))
    assert "hush" not in str(caught.value)


def test_a_grid(server):
    grid = xr.DataArray(X[:4], {"lat": [1.0, 2, 3, 4], "lon": [5.0, 6, 7]}, name="t")
    grid.to_zarr("grid.zarr", zarr_format=2)
    assert_rows(read(server.url("grid.zarr"), "t"), read(grid).x, X[:4].ravel())


def test_a_signature_that_expires_is_not_taken_for_missing_values(server):
    zarr.create_array("y.zarr", data=Y, chunks=(1000,), fill_value=np.nan)
    Path("y.zarr/c/1").unlink()
    source = as_source(X, server.url("y.zarr"), target=True)
    assert np.isnan(rows_of(source).y).sum() == 1000
    server.query = "sig=another"
    with pytest.raises(PermissionError, match="403"):
        source.locate("y", 5)
