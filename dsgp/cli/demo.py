"""The main job from end to end, on generated data."""

from pathlib import Path
from typing import Any

import click

from dsgp.cli import cluster, options
from dsgp.cli.model_commands import print_scores
from dsgp.cli.options import say
from dsgp.extras import require

_NOISE, _CHUNK = 0.1, 100_000
_FILES = "train.zarr", "test.zarr", "model.dsgp", "fit.png"


@click.command(
    short_help="See the main job run, on generated data.", context_settings={"show_default": True}
)
@click.option("-o", "--output", default="dsgp-demo", metavar="DIR", help="For the files it makes.")
@click.option(
    "--rows", type=click.IntRange(100), default=1_000_000, metavar="N", help="To train on."
)
@click.option("--workers", type=click.IntRange(1), default=2, metavar="N", help="Local processes.")
@options.overwrite
def demo(output: str, rows: int, workers: int, overwrite: bool) -> None:
    """Make a data set on disk, fit it on a local cluster, score it and plot it."""
    from dsgp import SparseGP

    folder = Path(output)
    train, test, model, picture = paths = [folder / name for name in _FILES]
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists: replace the demo's files with --overwrite")
    figure = _figure()
    say(f"Writing {rows:,} rows to {train}")
    _generate(train, rows, seed=0)
    _generate(test, rows // 10, seed=1)
    with cluster.connect(workers):
        gp = SparseGP(128, verbose=True).fit(train)
        scores = gp.evaluate(test)
        if figure:
            _draw(figure, gp, train, test)
    gp.set_params(verbose="auto").save(model, overwrite=overwrite)
    click.echo(
        f"{gp.summary()}\n\nOn held-out rows, where the noise alone gives an rmse of {_NOISE}:"
    )
    print_scores(scores)
    click.echo(f"\nThe model is in {model}")
    picture.unlink(missing_ok=True)
    if figure:
        figure.savefig(picture)
        click.echo(f"The plot is in {picture}")


def _figure() -> Any:
    """An empty figure, or None without matplotlib. Made without pyplot, it needs no screen."""
    try:
        return require("matplotlib.figure", "plot").Figure((11, 4.2), 90, layout="constrained")
    except ImportError as error:
        say(f"There will be no plot, because {error}")
        return None


def _draw(figure: Any, gp: Any, train: Path, test: Path) -> None:
    from dsgp import plot

    left, right = figure.subplots(1, 2)
    plot.fit(gp, train, ax=left, max_points=400).set_title("the mean", fontsize="medium")
    plot.fit(gp, test, ax=right, at={1: 0}, max_points=400)
    right.set_title(f"a slice {right.get_title()}, with held-out rows", fontsize="medium")


def _generate(path: Path, rows: int, seed: int) -> None:
    """A rippled hill over two inputs, plus noise, written a chunk at a time."""
    import numpy as np
    import zarr

    group: Any = zarr.open_group(path, mode="w")
    x = group.create_array("X", shape=(rows, 2), chunks=(_CHUNK, 2), dtype="float64")
    y = group.create_array("y", shape=(rows,), chunks=(_CHUNK,), dtype="float64")
    rng = np.random.default_rng(seed)
    for start in range(0, rows, _CHUNK):
        points = rng.uniform(-3, 3, (min(_CHUNK, rows - start), 2))
        a, b = points.T
        height = np.sin(2 * a + np.cos(b)) * np.exp(-(b**2) / 6) + 1.5 * np.exp(
            -((a - 1) ** 2) - b**2
        )
        x[start : start + _CHUNK] = points
        y[start : start + _CHUNK] = height + _NOISE * rng.normal(size=len(a))
