import functools
import shutil
import sys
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
from click.testing import CliRunner
from moto.server import ThreadedMotoServer

import dsgp
from dsgp.cli import main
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


@pytest.mark.parametrize("name", ["out.nc", "out.csv"])
def test_an_output_that_is_one_file(s3, name):
    fs, gp = s3fs.S3FileSystem(**s3, use_listings_cache=False), dsgp.SparseGP(4, max_iter=0)
    for sign in (-1, 1):
        target = Location.of(f"s3://data/{name}[1]/{name}", s3)
        gp.fit(X, sign * Y).predict_to(X, target, overwrite=True)
    (key,) = fs.find(f"data/{name}[1]")
    fs.get_file(key, name)
    found = xr.load_dataset(name) if name == "out.nc" else pd.read_csv(name)
    np.testing.assert_allclose(found["mean"], gp.predict(X))


def test_a_name_is_never_a_pattern(s3):
    fs, source = s3fs.S3FileSystem(**s3, use_listings_cache=False), as_source(X, target=False)
    convert(X, Location.of("s3://data/run1/out.zarr", s3))
    innocent = fs.find("data/run1", detail=True)
    target = Location.of("s3://data/run[1]/out.zarr", s3)
    convert(-X, target)
    output = ZarrOutput(target, source, ["mean"], token="a", overwrite=True)
    output.write(0, 2000, Y[:, None])
    output.finish()
    assert fs.find("data/run1", detail=True) == innocent
    names = [key.removeprefix("data/run[1]/out.zarr/") for key in fs.find("data/run[1]")]
    assert names == ["mean/c/0", "mean/zarr.json", "zarr.json"]
    np.testing.assert_array_equal(zarr.open(target.url, mode="r", storage_options=s3)["mean"], Y)


@pytest.fixture
def web():
    """A server of the current folder: its address, and the statuses that it answers with first.

    `faults` maps a part of a path to a list of statuses.
    """
    faults = {}

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            for part, statuses in faults.items():
                if part in self.path and statuses and (status := statuses.pop(0)):
                    return self.send_error(status)
            return super().send_head()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", faults
        server.shutdown()


def refusal(kind, match, call, *arguments):
    with pytest.raises(kind, match=match) as caught:
        call(*arguments)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_web_server_that_fails_now_and_then(web):
    address, faults = web
    write_group("data.zarr", 2000, X=X, y=Y)
    url = f"http://me:{SECRET}@{address}/data.zarr"
    for part in ("/c/", "zarr.json"):
        faults[part] = [503, 503]
        assert_rows(read(url), X, Y)
    faults["/c/"] = [500] * 99
    refusal(OSError, "500", read, url)


def test_any_one_request_for_a_file_may_fail(web):
    address, faults = web
    pd.DataFrame({"a": X[:50, 0], "t": Y[:50]}).to_csv("a.csv", index=False)
    for n_before in range(99):
        faults["a.csv"] = [None] * n_before + [503, 503]
        assert_rows(read(f"http://{address}/a.csv", "t"), X[:50, :1], Y[:50])
        if faults["a.csv"]:
            break
    assert 1 < n_before < 98


@pytest.mark.parametrize("name", ["a.csv", "a.zarr"])
@pytest.mark.parametrize(
    ("status", "kind"), [(401, PermissionError), (403, PermissionError), (503, OSError)]
)
def test_a_refusal_is_named_and_is_not_taken_for_absence(web, name, status, kind):
    address, faults = web
    faults[name] = [status] * 99
    refusal(kind, f"HTTP {status}", read, f"http://{address}/{name}?{SECRET}")
    assert len(faults[name]) > 80


def test_without_aiohttp_the_error_has_the_command(monkeypatch, web):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    refusal(ImportError, r'pip install "\.\[http\]"', read, f"http://{web[0]}/a.csv")


@pytest.mark.parametrize(
    "form",
    ["me:{0}@{1}/m", "me:a/{0}@{1}/m", "{0}@{1}/m", "{1}/m?sig={0}", "{1}/m?{0}", "{1}/m#{0}"],
)
def test_the_url_of_a_model_or_an_output_is_shown_without_credentials(web, form):
    url, gp = f"http://{form.format(SECRET, web[0])}", dsgp.SparseGP(4, max_iter=0).fit(X, Y)
    for call in (dsgp.load, gp.save, functools.partial(gp.predict_to, X)):
        refusal(ValueError, f"http://{web[0]}/m", call, url)
    gp.save("m.dsgp")
    np.save("x.npy", X)
    for command in (["info", url], ["predict", url, "x.npy", "-o", "out.csv"]):
        for arguments in (command, ["predict", "m.dsgp", "x.npy", "-o", url]):
            result = CliRunner().invoke(main, arguments)
            assert result.exit_code and SECRET not in result.output
