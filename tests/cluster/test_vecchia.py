"""A worker that dies while the rows are sorted or summed changes no bit of a `VecchiaGP`."""

from functools import partial
from importlib import import_module

import dsgp
from dsgp import kernels as K
from tests.cluster.helpers import DiesOnce, bits, rows, write
from tests.vecchia.conftest import small_tiles  # noqa: F401

STEPS = {
    "_spill": "dsgp.passes.shuffle",
    "_build_tiles": "dsgp.approximations.vecchia.tiling",
    "_sum_over_tile": "dsgp.approximations.vecchia",
}


def test_a_worker_killed_in_each_step(client, many_tasks, small_tiles, tmp_path, monkeypatch):  # noqa: F811
    gp = dsgp.VecchiaGP(8, n_neighbors=16, kernel=K.Matern32(), max_iter=0, temp_dir=tmp_path)
    fit = partial(gp.fit, write(tmp_path / "train.zarr", *rows(4000), chunk=700))
    expected = bits(fit())
    for name, module in STEPS.items():
        monkeypatch.setattr(import_module(module), name, DiesOnce(module, name, tmp_path / name))
    assert bits(fit(client=client)) == expected
    assert all((tmp_path / name).exists() for name in STEPS)
