"""Rows that are sorted into tiles on disk: the same answers, a whole file, and no litter."""

import gc
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp import kernels as K
from dsgp.approximations.vecchia import tiling
from tests import dense
from tests.helpers import points
from tests.vecchia.helpers import at_start, exponential_field

X, Y = dense.wavy(4000)
TEST = points(200, seed=3)


def quick(**options):
    return dsgp.VecchiaGP(8, n_neighbors=16, kernel=K.Matern32(), max_iter=3, **options)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(1, 9), st.integers(1, 40), st.integers(20, 400), st.booleans())
def test_a_result_depends_on_neither_the_tiles_nor_the_other_rows(width, k, tile_rows, on_grid):
    x, y = dense.wavy(900, width)
    x, test = (np.round(a * 4) / 4 if on_grid else a for a in (x, points(60, width)))
    model = at_start(k, kernel=K.Matern32(1.0, 1.0))
    expected = np.array(model.fit(x, y).predict(test, return_std=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "_TILE_ROWS", tile_rows)
        assert len(model.fit(x, y)._model.posterior.tiling.tiles) > 2
    assert_allclose(model.predict(test, return_std=True), expected, atol=1e-9)
    assert_allclose(model.predict(test[7:8], return_std=True), expected[:, 7:8], atol=1e-9)


@pytest.mark.usefixtures("small_tiles")
def test_a_store_on_workers_gives_the_same_bits(client, store, tmp_path):
    expected = quick().fit(X, Y)
    found = quick(temp_dir=tmp_path / "scratch").fit(store(X, Y, chunk=700), client=client)
    assert not found._model.posterior.tiling.in_memory
    assert found.objective_ == expected.objective_
    assert_array_equal(found.predict(TEST), expected.predict(TEST))
    lazy = found.predict(store(TEST), client=client)
    assert_allclose(client.compute(lazy).result(), expected.predict(TEST), atol=1e-9)
    assert_allclose(found.objective(X, Y), found.objective_, rtol=1e-12)
    assert found.evaluate(store(*dense.wavy(500, seed=1)), client=client)["rmse"] < 0.12


@pytest.mark.usefixtures("small_tiles")
def test_the_temporary_store_goes_with_the_model(tmp_path):
    gp = quick(temp_dir=tmp_path).fit(X, Y)
    assert len(list(tmp_path.iterdir())) == 1
    expected, pickled = gp.predict(TEST), pickle.dumps(gp)
    del gp
    gc.collect()
    assert not list(tmp_path.iterdir())
    assert_array_equal(pickle.loads(pickled).predict(TEST), expected)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("n_rows", [800, 4000], ids=["in memory", "on disk"])
def test_a_saved_model_is_one_file_that_can_be_moved(n_rows, tmp_path):
    gp = quick(temp_dir=tmp_path / "secret").fit(X[:n_rows], Y[:n_rows])
    expected = gp.predict(TEST, return_std=True)
    gp.save(tmp_path / "a.dsgp")
    del gp
    loaded = dsgp.load(shutil.move(tmp_path / "a.dsgp", tmp_path / "b.dsgp"))
    assert isinstance(loaded, dsgp.VecchiaGP)
    assert_array_equal(loaded.predict(TEST, return_std=True), expected)
    assert f"all {n_rows:,} training rows" in loaded.summary()
    assert b"secret" not in (tmp_path / "b.dsgp").read_bytes()
    with zarr.storage.ZipStore(tmp_path / "b.dsgp", mode="r") as archive:
        group = zarr.open_group(archive, path="rows.zarr", mode="r")
        assert sum(array.shape[0] for _, array in group.arrays()) == n_rows

    loaded.update(TEST, np.zeros(200)).save(tmp_path / "b.dsgp", overwrite=True)
    assert_array_equal(dsgp.load(tmp_path / "b.dsgp").predict(X[:50]), loaded.predict(X[:50]))


@pytest.mark.usefixtures("small_tiles")
def test_a_damaged_or_absent_file_is_an_error(tmp_path):
    path = tmp_path / "model.dsgp"
    quick().fit(X, Y).save(path)
    with zipfile.ZipFile(path) as archive:
        chunk = next(m for m in archive.infolist() if m.filename.endswith("c/0/0"))
    data = bytearray(path.read_bytes())
    data[chunk.header_offset + 500] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        dsgp.load(path).predict(X)
    gp = dsgp.load(path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="Keep the file in place"):
        gp.predict(X)


@pytest.mark.usefixtures("small_tiles")
def test_too_little_disk_is_refused_before_any_learning(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(9, 9, 1000))
    with pytest.raises(OSError, match="temp_dir"):
        quick().fit(X, Y, callback=lambda record: pytest.fail("it began to learn"))


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("split", [200, 1400, 3500], ids=["many new", "more new", "few new"])
def test_updated_rows_are_neighbours_like_any_other(split):
    order = np.argsort(X[:, 0])  # so that the new rows lie beyond the old, as new dates do
    x, y = X[order], Y[order]
    gp = at_start(20).fit(x[:split], y[:split]).update(x[split:], y[split:])
    whole = at_start(20).fit(x, y)
    assert gp.n_rows_ == 4000
    assert_allclose(gp.predict(TEST, return_std=True), whole.predict(TEST, return_std=True), 1e-8)
    assert_allclose(gp.objective_, whole.objective_, rtol=0.1)
    assert_allclose(gp.loo(x[-5:], y[-5:]), whole.loo(x[-5:], y[-5:]))


def test_an_update_with_all_neighbours_is_the_fit_of_all_rows():
    options = {"n_neighbors": 300, "inducing": points(5)}
    gp = at_start(**options).fit(X[:200], Y[:200]).update(X[200:300], Y[200:300])
    assert_allclose(gp.objective_, at_start(**options).fit(X[:300], Y[:300]).objective_, 1e-10)
    with pytest.raises(ValueError, match="trained on"):
        gp.loo(X[300:310], Y[300:310])


@pytest.mark.usefixtures("small_tiles")
def test_patches_find_the_noise_that_a_thin_sample_hides():
    x, field = exponential_field(200, 12.0, seed=0)
    y = field + 0.2 * np.random.default_rng(0).normal(size=len(x))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "_TILE_ROWS", 5000)
        patch.setattr(tiling, "_MEMORY_ROWS", 8000)
        gp = dsgp.VecchiaGP(kernel=K.Matern12()).fit(x, y)
    assert "patches" in {record["stage"] for record in gp.history_}
    assert_allclose(gp.noise_variance_**0.5, 0.2, rtol=0.15)
