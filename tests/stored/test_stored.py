"""What a released dsgp stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import dsgp
from tests.stored.record import draws, rows, unfinished

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("v*")), ids=lambda p: p.name
)


@pytest.mark.parametrize("name", ["sparse", "exact", "classes", "counts"])
def test_a_model_scores_a_converted_store_as_it_did(folder, name):
    gp = dsgp.load(folder / f"{name}.dsgp")
    found = gp.evaluate(folder / "rows.zarr") | {"objective": gp.objective(folder / "rows.zarr")}
    recorded = json.loads((folder / "scores.json").read_text())[name]
    assert {key: found[key] for key in recorded} == pytest.approx(recorded, rel=1e-6)
    assert gp.input_names_ == ["when", "site=north", "site=south", "depth"]
    assert "site=north" in gp.summary()


def test_a_checkpoint_carries_on(folder, tmp_path):
    shutil.copytree(folder / "checkpoint", tmp_path / "checkpoint")
    seen = []
    gp = unfinished().fit(rows(folder), checkpoint=tmp_path / "checkpoint", callback=seen.append)
    assert seen[0]["iteration"] == 13
    assert gp.objective_ > max(record["objective"] for record in gp.history_[:12])


def test_a_seed_draws_the_function_that_it_did(folder):
    found = draws(folder)
    assert_allclose(found, json.loads((folder / "draws.json").read_text()), atol=1e-6)
