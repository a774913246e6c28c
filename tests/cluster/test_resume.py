"""A fit or a prediction that is cut short carries on."""

import errno
import os
import resource
import signal
import sys
from contextlib import contextmanager
from subprocess import PIPE

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import dsgp
from dsgp import archive
from dsgp.cli import main
from dsgp.cli.options import Terminated
from tests.cluster.helpers import N_ROWS, OPTIONS, SETTINGS, bits, fit, rows, until, write

#: `dsgp`, which sends itself a signal while it writes its checkpoint for the nth time.
SIGNALLED = """
import itertools, os, sys
from dsgp.cli import main

number, nth, *arguments = sys.argv[1:]
calls = itertools.count(1)
os.fsync = lambda file: next(calls) == int(nth) and os.kill(os.getpid(), int(number))
main(arguments)
"""


@pytest.fixture
def command(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ["fit", data, "-o", "model.dsgp", *OPTIONS, "--checkpoint", "state"]


@pytest.fixture
def writes(monkeypatch):
    """A list that grows by one for each checkpoint or model that this process writes."""
    calls = []
    monkeypatch.setattr(os, "fsync", calls.append)
    return calls


@pytest.fixture
def checkpoint(data, tmp_path):
    fit(data, checkpoint=tmp_path / "state", callback=lambda record: True)
    return tmp_path / "state"


def test_a_driver_killed_and_then_terminated(start, command, data, reference, writes, tmp_path):
    fit(data, checkpoint="undisturbed")
    evaluations, half = len(writes), len(writes) // 2

    killed = start(sys.executable, "-c", SIGNALLED, int(signal.SIGKILL), half, *command)
    assert killed.wait(60) == -signal.SIGKILL
    assert len(list((tmp_path / "state").iterdir())) == 2  # the state, and half of the next

    # This one stops in the last stage, and on a cluster.
    nth = evaluations - half
    arguments = int(signal.SIGTERM), nth, *command, "--workers", 1
    ended = start(sys.executable, "-c", SIGNALLED, *arguments, stdout=PIPE, stderr=PIPE)
    output, errors = ended.communicate(timeout=60)
    assert (ended.returncode, output) == (75, "")
    assert "the same command carries on" in errors and "Traceback" not in errors
    assert not (tmp_path / "model.dsgp").exists()

    writes.clear()
    assert CliRunner().invoke(main, command).exit_code == 0
    assert len(writes) == 3  # the evaluation that was lost, the last one, and the model
    assert bits(dsgp.load("model.dsgp")) == bits(reference)
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["state.dsgp"]


def test_sigterm_is_not_lost_in_a_finaliser(command, monkeypatch):
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def fit(*_, **__):
        Doomed()
        with pytest.raises(Terminated) as caught:
            until(lambda: False, 10)
        raise caught.value

    monkeypatch.setattr(dsgp.SparseGP, "fit", fit)
    assert CliRunner().invoke(main, command).exit_code == 75


def test_out_of_time(command, reference, tmp_path):
    for _ in range(3):
        assert CliRunner().invoke(main, [*command, "--max-time", "0"]).exit_code == 75
        assert not (tmp_path / "model.dsgp").exists()
    assert CliRunner().invoke(main, [*command, "--max-time", "600"]).exit_code == 0
    assert bits(dsgp.load("model.dsgp")) == bits(reference)


def test_a_store_that_grew_since_the_checkpoint(checkpoint, reference, tmp_path):
    longer = [np.concatenate([values, values[:500]]) for values in rows()]
    with pytest.warns(UserWarning, match="carries on with the first 60,000"):
        found = fit(write(tmp_path / "longer.zarr", *longer), checkpoint=checkpoint)
    assert bits(found) == bits(reference)


def test_other_data_is_refused(checkpoint, tmp_path):
    x, y = rows()
    with pytest.raises(ValueError, match=r"other data.*row count"):
        fit(x[1:], y[1:], checkpoint=checkpoint)
    y[N_ROWS // 2] += 1e-3
    with pytest.raises(ValueError, match=r"other data.*values.*delete this one"):
        fit(write(tmp_path / "edited.zarr", x, y), checkpoint=checkpoint)


@pytest.mark.parametrize("change", [{"n_inducing": 9}, {"method": "vfe"}, {"random_state": 1}])
def test_other_settings_are_refused(checkpoint, data, change):
    with pytest.raises(ValueError, match=f"another model.*{next(iter(change))}"):
        dsgp.SparseGP(**SETTINGS | change).fit(data, checkpoint=checkpoint)


def test_a_damaged_or_newer_checkpoint(checkpoint, data):
    path = checkpoint / "state.dsgp"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"damaged.*delete {checkpoint} to start again"):
        fit(data, checkpoint=checkpoint)
    archive.write(path, "dsgp checkpoint", 99, {})
    with pytest.raises(ValueError, match=r"newer format.*upgrade dsgp"):
        fit(data, checkpoint=checkpoint)


def test_a_url_is_no_checkpoint(data):
    with pytest.raises(ValueError, match="not a URL"):
        fit(data, checkpoint="memory://state")


@contextmanager
def full_disk():
    """The system refuses to let this process write more than a kilobyte to any file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_the_last_checkpoint(checkpoint, data, reference):
    before = (checkpoint / "state.dsgp").read_bytes()
    with pytest.raises(OSError, match=r"checkpoint.*Free some space") as caught, full_disk():
        fit(data, checkpoint=checkpoint)
    assert caught.value.errno == errno.EFBIG
    assert [path.read_bytes() for path in checkpoint.iterdir()] == [before]
    assert bits(fit(data, checkpoint=checkpoint)) == bits(reference)


@pytest.mark.parametrize("output", ["out.zarr", "out.csv"])
def test_a_full_disk_leaves_no_output(data, reference, tmp_path, output):
    reference.save(tmp_path / "model.dsgp")
    arguments = ["predict", str(tmp_path / "model.dsgp"), data, "-o", str(tmp_path / output)]
    with full_disk():
        result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1 and "Free some space" in result.stderr
    assert not (tmp_path / output).exists()


def test_predict_to_carries_on(client, data, reference, tmp_path):
    output, chunks = tmp_path / "out.zarr", tmp_path / "out.zarr.partial/store/mean/c"

    def stop_at_the_last_chunk():
        real = zarr.Array.__setitem__

        def write(array, box, values):
            if box[0].stop == N_ROWS:
                until(lambda: len(list(chunks.parent.parent.parent.glob("progress/*-*"))) >= 2)
                raise RuntimeError("stopped")
            real(array, box, values)

        write.real, zarr.Array.__setitem__ = real, write

    client.run(stop_at_the_last_chunk)
    with pytest.raises(RuntimeError, match="stopped"):
        reference.predict_to(data, output, client=client)
    client.run(lambda: setattr(zarr.Array, "__setitem__", zarr.Array.__setitem__.real))
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
    assert not output.exists()

    done = {path.name: path.stat().st_mtime_ns for path in chunks.iterdir()}
    reference.predict_to(data, output, client=client)
    assert done == {name: (output / "mean/c" / name).stat().st_mtime_ns for name in done}
    group, (mean, std) = zarr.open_group(output), reference.predict(rows()[0], return_std=True)
    np.testing.assert_allclose(group["mean"][:], mean, rtol=0, atol=1e-10)
    np.testing.assert_allclose(group["std"][:], std, rtol=0, atol=1e-10)
