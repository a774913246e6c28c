"""The main job from end to end, on generated data."""

from pathlib import Path
from typing import Any

import click

from dsgp.cli import cluster, options
from dsgp.cli.model_commands import print_scores
from dsgp.cli.options import say
from dsgp.extras import require

_NOISE, _CHUNK, _TEST_ROWS = 0.1, 100_000, 20_000
#: The field is a sum of this many waves, whose frequencies run from the first to the second.
_WAVES, _FREQUENCIES = 60, (0.5, 60.0)
#: The picture has this many pixels a side.
_PIXELS = 240
_FILES = "train.zarr", "test.zarr", "model.dsgp", "sparse.dsgp", "fit.png"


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
    """Make a field with fine detail on disk, fit both models on a local cluster, and plot them."""
    from dsgp import SparseGP, VecchiaGP

    folder = Path(output)
    train, test, model, sparse_model, picture = paths = [folder / name for name in _FILES]
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists: replace the demo's files with --overwrite")
    figure = _figure()
    say(f"Writing {rows:,} rows to {train}")
    _generate(train, rows, seed=0)
    _generate(test, min(rows // 10, _TEST_ROWS), seed=1)
    models = {sparse_model: SparseGP(128, verbose=True), model: VecchiaGP(verbose=True)}
    with cluster.connect(workers):
        scores = [gp.fit(train).evaluate(test) for gp in models.values()]
    for path, gp in models.items():
        gp.set_params(verbose="auto").save(path, overwrite=overwrite)
    click.echo(f"{models[model].summary()}\n\nThe noise alone gives an rmse of {_NOISE}.")
    for (path, gp), found in zip(models.items(), scores, strict=True):
        click.echo(f"\n{type(gp).__name__}, saved as {path}, on held-out rows:")
        print_scores(found)
    picture.unlink(missing_ok=True)
    if figure:
        _draw(figure, list(models.values()), scores)
        figure.savefig(picture)
        click.echo(f"\nThe plot is in {picture}")


def _figure() -> Any:
    """An empty figure, or None without matplotlib. Made without pyplot, it needs no screen."""
    try:
        return require("matplotlib.figure", "plot").Figure((11, 3.9), 90, layout="constrained")
    except ImportError as error:
        say(f"There will be no plot, because {error}")
        return None


def _draw(figure: Any, models: list[Any], scores: list[dict[str, Any]]) -> None:
    """The true field, and each model's mean."""
    import numpy as np

    ticks = np.linspace(-3, 3, _PIXELS)
    points = np.column_stack([axis.ravel() for axis in np.meshgrid(ticks, ticks)])
    truth = _field(points)
    panels = {"the field": truth}
    for gp, found in zip(models, scores, strict=True):
        panels[f"{type(gp).__name__}: rmse {found['rmse']:.3f}"] = gp.predict(points)
    style = {"extent": (-3, 3, -3, 3), "origin": "lower", "vmin": truth.min(), "vmax": truth.max()}
    for ax, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        ax.imshow(values.reshape(_PIXELS, -1), **style)
        ax.set_title(title, fontsize="medium")


def _field(points: Any) -> Any:
    """Waves in random directions, with less height at each finer scale."""
    import numpy as np

    angles, phases = np.random.default_rng(2).uniform(0, 2 * np.pi, (2, _WAVES))
    frequencies = np.geomspace(*_FREQUENCIES, _WAVES)
    waves = frequencies * np.array([np.cos(angles), np.sin(angles)])
    return np.cos(points @ waves + phases) @ (0.3 / np.sqrt(frequencies))


def _generate(path: Path, rows: int, seed: int) -> None:
    """The field at random points, plus noise, written a chunk at a time."""
    import numpy as np
    import zarr

    group: Any = zarr.open_group(path, mode="w")
    x = group.create_array("X", shape=(rows, 2), chunks=(_CHUNK, 2), dtype="float64")
    y = group.create_array("y", shape=(rows,), chunks=(_CHUNK,), dtype="float64")
    rng = np.random.default_rng(seed)
    for start in range(0, rows, _CHUNK):
        points = rng.uniform(-3, 3, (min(_CHUNK, rows - start), 2))
        x[start : start + _CHUNK] = points
        y[start : start + _CHUNK] = _field(points) + _NOISE * rng.normal(size=len(points))
