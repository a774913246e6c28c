import sys

import matplotlib.image
from click.testing import CliRunner

import dsgp
from dsgp.cli import main


def demo(folder, *options):
    arguments = ["demo", "-o", str(folder), "--rows", "4000", "--workers", "1", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_the_demo_fits_scores_and_plots(tmp_path):
    result = demo(tmp_path)
    assert result.exit_code == 0, result.output
    rmse, sparse_rmse = (
        dsgp.load(tmp_path / name).evaluate(tmp_path / "test.zarr")["rmse"]
        for name in ("model.dsgp", "sparse.dsgp")
    )
    assert 0.1 < rmse < 0.85 * sparse_rmse
    assert f"{rmse:.5g}" in result.stdout
    assert f"{sparse_rmse:.5g}" in result.stdout
    assert f"The plot is in {tmp_path / 'fit.png'}" in result.stdout
    picture = matplotlib.image.imread(tmp_path / "fit.png")
    assert (picture.min(axis=2) < 0.9).mean() > 0.2

    again = demo(tmp_path)
    assert again.exit_code == 1
    assert "--overwrite" in again.stderr


def test_without_matplotlib_it_says_so_first_and_does_the_rest(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    (tmp_path / "fit.png").write_text("from an earlier run")
    result = demo(tmp_path, "--overwrite", "--rows", "100")
    assert result.exit_code == 0, result.output
    assert 'pip install ".[plot]"' in result.stderr.splitlines()[0]
    assert "coverage95" in result.stdout
    assert dsgp.load(tmp_path / "model.dsgp").n_rows_ == 100
    assert not (tmp_path / "fit.png").exists()
