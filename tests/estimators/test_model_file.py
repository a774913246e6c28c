import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsgp
from tests import dense
from tests.helpers import KERNELS

X, Y = dense.wavy(150, 3)


@pytest.fixture
def saved(tmp_path):
    dsgp.SparseGP(8, max_iter=2).fit(X, Y).save(tmp_path / "model.dsgp")
    return tmp_path / "model.dsgp"


@pytest.mark.parametrize(
    "estimator",
    [
        *(dsgp.SparseGP(8, kernel=kernel, max_iter=2) for kernel in KERNELS),
        dsgp.SparseGP(inducing=X[:5], method="pep", pep_power=0.2, trend="linear", max_iter=2),
        dsgp.SparseGP(np.int64(8), method="sor", fixed=["noise"], max_iter=0),
        dsgp.ExactGP(max_iter=2),
    ],
)
def test_a_loaded_model_is_the_same_model(estimator, tmp_path):
    estimator.fit(X, Y).save(tmp_path / "model.dsgp")
    loaded = dsgp.load(tmp_path / "model.dsgp")
    assert type(loaded) is type(estimator)
    assert_array_equal(loaded.predict(X, return_std=True), estimator.predict(X, return_std=True))
    assert loaded.evaluate(X, Y) == estimator.evaluate(X, Y)
    assert (loaded.summary(), loaded.history_) == (estimator.summary(), estimator.history_)
    assert loaded.fit(X, Y).objective_ == estimator.objective_


def test_the_file_is_json_and_plain_arrays(saved):
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("dsgp.json"))["version"] == 2
        arrays = [name for name in archive.namelist() if name != "dsgp.json"]
        assert all(
            np.load(archive.open(name), allow_pickle=False).dtype.kind in "fb" for name in arrays
        )


def test_nothing_is_replaced_unasked_or_by_half_a_file(saved, monkeypatch):
    before, other = saved.read_bytes(), dsgp.SparseGP(3, max_iter=0).fit(X, Y)
    with pytest.raises(FileExistsError, match="overwrite"):
        other.save(saved)

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        with pytest.raises(OSError, match=r"model\.dsgp: No space left"):
            other.save(saved, overwrite=True)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
    other.save(saved, overwrite=True)
    assert len(dsgp.load(saved).inducing_) == 3


def test_any_damage_is_an_error_or_harmless(saved):
    good, expected = saved.read_bytes(), dsgp.load(saved).predict(X)
    for length in (0, 10, len(good) // 2, len(good) - 5):
        saved.write_bytes(good[:length])
        with pytest.raises(ValueError, match="damaged, cut short"):
            dsgp.load(saved)
    refused = 0
    for place in range(0, len(good), 23):
        saved.write_bytes(good[:place] + bytes([good[place] ^ 0x55]) + good[place + 1 :])
        try:
            assert_array_equal(dsgp.load(saved).predict(X), expected)
        except ValueError as error:
            refused += "damaged" in str(error)
    assert refused > 0.8 * len(good) / 23


def test_a_newer_format_and_an_absent_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.dsgp", "w") as archive:
        header = {"format": "dsgp model", "version": 99, "written_by": "9.0"}
        archive.writestr("dsgp.json", json.dumps(header))
    with pytest.raises(ValueError, match=r"newer format.*upgrade dsgp"):
        dsgp.load(tmp_path / "new.dsgp")
    with pytest.raises(FileNotFoundError, match=r"typo\.dsgp"):
        dsgp.load(tmp_path / "typo.dsgp")
