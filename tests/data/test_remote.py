import functools
import shutil
import threading
import time
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr
import zarr
from moto.server import ThreadedMotoServer

from dsgp.data import Rows, ZarrOutput, as_source, convert, open_data
from dsgp.data.storage.location import Location
from tests.data.helpers import assert_rows, problem, read, rows_of, write_group

X, Y = problem()
SECRET = "dummy-secret-4711"


@pytest.fixture(scope="module")
def s3():
    """The storage options of a mock S3 server on loopback, which has a bucket named `data`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "dummy-key", "secret": SECRET, "endpoint_url": endpoint}
        s3fs.S3FileSystem(**options).mkdir("data")
        yield options
        server.stop()


def upload(s3, name):
    s3fs.S3FileSystem(**s3).put(name, f"data/{name}", recursive=True)
    return f"s3://data/{name}"


def test_a_store_is_fetched_once_and_a_lost_chunk_is_refused(s3, workers):
    write_group("a.zarr", 1000, X=X, y=Y)
    data = open_data(upload(s3, "a.zarr"), storage_options=s3)
    source = as_source(data, target=True)
    assert_rows(Rows.join(workers.submit(list, source.parts([(0, 2000)])[1][0]).result()), X, Y)
    assert_rows(rows_of(source), X, Y)
    assert_rows(read(zarr.open_group("s3://data/a.zarr", mode="r", storage_options=s3)), X, Y)
    s3fs.S3FileSystem(**s3).rm("data/a.zarr/y/c/1")
    assert_rows(rows_of(source, seed=1), X, Y)
    with pytest.raises(ValueError, match=r"chunk c/1 .* s3://data/a.zarr is missing"):
        read(data)


def test_a_chunk_that_is_rewritten_is_refused(s3):
    write_group("d.zarr", 1000, X=X, y=Y)
    source = as_source(open_data(upload(s3, "d.zarr"), storage_options=s3), target=True)
    time.sleep(1)  # S3 keeps times to the second
    s3fs.S3FileSystem(**s3).put("d.zarr/y/c/0", "data/d.zarr/y/c/1")
    with pytest.raises(ValueError, match="has been changed"):
        rows_of(source)


def test_files(s3):
    frame = pd.DataFrame({"a": X[:, 0], "t": Y})
    frame.to_csv("b.csv.gz", index=False)
    frame.to_parquet("b.parquet")
    xr.Dataset.from_dataframe(frame.set_index("a")).to_netcdf("b.nc")
    write_group("b.zarr", a=X[:, 0], t=Y)
    shutil.make_archive("b", "zip", "b.zarr")
    urls = [upload(s3, name) for name in ("b.csv.gz", "b.parquet", "b.nc", "b.zip")]
    for url in (*urls, "s3://data/*.parquet"):
        assert_rows(read(open_data(url, y="t", storage_options=s3)), X[:, :1], Y)


@pytest.mark.parametrize("protocol", ["s3", "s3a"])
def test_a_folder_marker_adds_no_rows(s3, protocol):
    fs = s3fs.S3FileSystem(**s3)
    for marker in ("marked/", "marked/k=1/", "marked/k=1_$folder$"):
        fs.call_s3("put_object", Bucket="data", Key=marker, Body=b"")
    fs.pipe("data/marked/k=1/0.parquet", pd.DataFrame({"t": Y}).to_parquet())
    for path in ("marked", "marked/", "marked/*"):
        data = open_data(f"{protocol}://data/{path}", y="t", storage_options=s3)
        assert_rows(read(data), np.ones((len(Y), 1)), Y)


def test_outputs(s3):
    url = "s3://data/out.zarr"
    convert({"X": X, "y": Y}, Location.of(url, s3))
    assert_rows(read(open_data(url, storage_options=s3)), X, Y)
    source = as_source(X, target=False)
    make = functools.partial(ZarrOutput, Location.of(url, s3), source, ["mean"], token="a")
    with pytest.raises(FileExistsError):
        make(overwrite=False)
    make(overwrite=True).write(0, 2000, Y[:, None])
    resumed = make(overwrite=True)
    assert not resumed.pending
    resumed.finish()
    group = zarr.open_group(url, mode="r", storage_options=s3)
    assert list(group.array_keys()) == ["mean"]
    np.testing.assert_array_equal(group["mean"], Y)


def test_credentials_are_never_shown(s3):
    write_group("c.zarr", 2000, X=X, y=Y)
    data = open_data(upload(s3, "c.zarr"), storage_options=s3)
    source = as_source(data, target=True)
    shown = [data, vars(data), source.schema, source.parts([(0, 1)]), source.locate("y", 3)]
    with pytest.raises(FileNotFoundError) as caught:
        open_data("s3://data/typo.zarr", storage_options=s3)
    assert SECRET not in f"{shown}{traceback.format_exception(caught.value)}"


def test_a_web_server_that_fails_now_and_then():
    faults = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if "/c/" in self.path and faults:
                return self.send_error(faults.pop())
            return super().do_GET()

        def log_message(self, *args):
            pass

    write_group("data.zarr", 2000, X=X, y=Y)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/data.zarr"
        try:
            faults += [503, 503]
            assert_rows(read(url), X, Y)
            faults += [500] * 99
            with pytest.raises(OSError, match="500") as caught:
                read(url)
            assert SECRET not in "".join(traceback.format_exception(caught.value))
        finally:
            server.shutdown()
