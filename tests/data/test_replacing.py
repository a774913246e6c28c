"""Nothing that is written costs the user a file, and nothing is left behind."""

import gc
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dsgp
from dsgp import archive, disk
from dsgp.data import as_source, check_output, convert
from dsgp.data.storage import staging
from dsgp.data.storage.location import Location
from tests.data.helpers import assert_rows, problem, read, write_group

X, Y = problem(200, 2)


@pytest.fixture(scope="module")
def gp():
    return dsgp.SparseGP(4, max_iter=0).fit(X, Y)


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def killed(code, **environment):
    """Run code in a new process, which then kills itself."""
    code = f"{code}\nimport os; os.kill(os.getpid(), 9)"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, timeout=60)
    assert done.returncode == -signal.SIGKILL


def test_a_model_keeps_its_mode_and_its_link(gp):
    Path("real.dsgp").write_bytes(b"old")
    Path("real.dsgp").chmod(0o600)
    Path("link.dsgp").symlink_to("real.dsgp")
    gp.save("link.dsgp", overwrite=True)
    assert Path("link.dsgp").is_symlink() and Path("real.dsgp").stat().st_mode & 0o777 == 0o600
    assert dsgp.load("real.dsgp").objective_ == gp.objective_
    assert listing() == ["link.dsgp", "real.dsgp"]


def test_a_store_keeps_its_mode(gp):
    for write in (convert, gp.predict_to):
        write(X, "out.zarr", overwrite=True)
        Path("out.zarr").chmod(0o700)
        write(X, "out.zarr", overwrite=True)
        assert Path("out.zarr").stat().st_mode & 0o777 == 0o700


def test_an_input_is_known_by_any_name():
    write_group("data.zarr", X=X)
    np.save("x.npy", X)
    os.link("x.npy", "hard.npy")
    Path("folder").mkdir()
    Path("folder/soft.npy").symlink_to("../x.npy")
    cases = [("x.npy", "hard.npy"), ("folder/*.npy", "x.npy"), ("data.zarr", "data.zarr/X/c/0/0")]
    for data, target in cases:
        with pytest.raises(ValueError, match="holds the input"):
            check_output(target, True, as_source(data, target=False).locations)
    with pytest.raises(ValueError, match="holds the input"):
        staging.check_not_input(Location(r"C:\data.zarr"), [Location(r"C:\data.zarr\X")])


def test_a_pipe_is_not_replaced(gp):
    os.mkfifo("pipe")
    with pytest.raises(ValueError, match="pipe"):
        gp.save("pipe", overwrite=True)
    assert Path("pipe").is_fifo()


def test_of_two_writers_that_may_not_overwrite_only_one_succeeds(gp):
    def save(_):
        try:
            gp.save("model.dsgp")
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(save, range(4))) == 1
    assert listing() == ["model.dsgp"]


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_second_writer_does_not_spoil_the_first(monkeypatch, has_locks):
    def no_locks(*_):
        raise OSError(38, "Function not implemented")

    def write(text, meanwhile=lambda: None):
        with staging.drafting(Location.of("out"), True) as draft:
            draft.write(text)
            meanwhile()

    def refused():
        with pytest.raises(RuntimeError, match="another process"):
            write(b"second")

    monkeypatch.setattr(staging, "WAIT_SECONDS", 0.05)
    if has_locks:
        write(b"first", refused)
    else:
        monkeypatch.setattr("fcntl.flock", no_locks)
        with pytest.raises(RuntimeError, match="another process"):
            write(b"first", lambda: write(b"second"))
    assert Path("out").read_bytes() == (b"first" if has_locks else b"second")
    assert listing() == ["out"]


def test_a_killed_run_leaves_no_rows_and_its_draft_goes_with_the_next():
    pd.DataFrame(np.tile(X, (2000, 1)), columns=["a", "b"]).round(2).to_csv("a.csv", index=False)
    Path("tmp").mkdir()
    code = "from dsgp.data import convert; import os; "
    code += "convert('a.csv', 'out.zarr', progress=lambda share: os.kill(os.getpid(), 9))"
    killed(code, TMPDIR=str(Path("tmp").resolve()))
    assert listing("tmp") == [] and len(listing()) == 3
    convert(X, "out.zarr")
    assert listing() == ["a.csv", "out.zarr", "tmp"]


def test_a_temporary_folder_lasts_as_long_as_its_owner():
    folder = disk.TemporaryFolder("tmp")
    path = folder.path
    pickle.loads(pickle.dumps(folder)).close()
    child = multiprocessing.get_context("fork").Process(target=folder.close)
    child.start()
    child.join()
    killed("from dsgp import disk; kept = disk.TemporaryFolder('tmp')")
    Path("tmp/dsgp-temporary-of-mine").mkdir()
    assert path.is_dir() and len(listing("tmp")) == 3
    disk.TemporaryFolder("tmp").close()
    assert path.is_dir() and len(listing("tmp")) == 2
    del folder, child
    gc.collect()
    assert listing("tmp") == ["dsgp-temporary-of-mine"]


def test_an_archive_takes_further_members_even_from_the_file_that_it_replaces():
    def copy(new):
        with zipfile.ZipFile("a.dsgp") as old:
            new.writestr("rows/0", old.read("rows/0") + b" again")

    archive.write(Path("a.dsgp"), "test", 1, {}, lambda new: new.writestr("rows/0", b"rows"))
    archive.write(Path("a.dsgp"), "test", 1, {"x": X}, copy)
    assert zipfile.ZipFile("a.dsgp").read("rows/0") == b"rows again"
    np.testing.assert_array_equal(archive.read(Path("a.dsgp"), "test", 1, dict)["x"], X)


def test_a_record_of_the_wrong_shape_is_refused_clearly(gp):
    gp.save("good.dsgp")
    with zipfile.ZipFile("good.dsgp") as good:
        members = {name: good.read(name) for name in good.namelist()}
    record = json.loads(members["dsgp.json"])
    parts = [part for part, value in record.items() if value and part != "written_by"]
    wrong = [record | {part: value} for part in parts for value in ([], "x")]
    wrong += [record | {"report": record["report"] | {key: "x"}} for key in ("n_rows", "seconds")]
    for text in [*map(json.dumps, [[], 1, None, *wrong]), "[" * 10**5]:
        with zipfile.ZipFile("bad.dsgp", "w") as bad:
            for name, content in (members | {"dsgp.json": text}).items():
                bad.writestr(name, content)
        with pytest.raises(ValueError, match=r"bad\.dsgp is "):
            dsgp.load("bad.dsgp")


def test_a_file_url_is_decoded():
    Path("my data").mkdir()
    np.save("my data/x.npy", X)
    assert_rows(read(Path("my data/x.npy").resolve().as_uri(), target=False), X)
    convert(X, Path("my data/out.zarr").resolve().as_uri())
    assert listing("my data") == ["out.zarr", "x.npy"]


def test_a_lazy_result_refuses_an_array_that_was_rewritten(gp):
    np.save("x.npy", X)
    os.utime("x.npy", (0, 0))  # a file's clock may tick only every few milliseconds
    lazy = gp.predict("x.npy")
    np.save("x.npy", -X)
    with pytest.raises(ValueError, match="has been changed"):
        lazy.compute()
