"""Transforms, weights and each kind of noise give the same model from a store on workers."""

import numpy as np
import pytest
import zarr

import dsgp
from tests.cluster.helpers import N_ROWS, bits, rows, write


@pytest.mark.parametrize("noise", ["varying", "student-t"])
def test_a_weighted_transformed_fit(client, tmp_path, noise):
    x, z = rows()
    z[N_ROWS - 5] += 9
    y, weight = np.exp(z), np.arange(N_ROWS) % 7 / 3
    path = write(tmp_path / "rows.zarr", x, y)
    zarr.open_group(path).create_array("y_weight", data=weight, chunks=(9000,))
    options = {"noise": noise, "target_transform": "log", "max_iter": 2}
    local = dsgp.SparseGP(8, **options).fit(x, y, weight)
    found = dsgp.SparseGP(8, **options).fit(path, client=client)

    assert bits(found) == bits(local)
    assert found.objective(path, client=client) == pytest.approx(found.objective_, rel=1e-4)
    assert (N_ROWS - 5 in found.outliers_) == (noise == "student-t")
