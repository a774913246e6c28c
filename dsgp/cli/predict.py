"""The commands that write results for each row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from dsgp.cli import cluster, options
from dsgp.cli.options import say

_ENDINGS = (".zarr", ".nc", ".parquet", ".csv")

_output = click.option(
    "-o", "--output", required=True, metavar="OUT", help="A .nc, .zarr, .parquet or .csv."
)


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    return [click.FLOAT(part, option, context) for part in text.split(",")] if text else []


@click.command()
@click.argument("model_path", metavar="MODEL")
@options.data
@_output
@options.keep
@click.option(
    "--quantiles", metavar="Q,...", callback=_numbers, help="Add quantiles, such as 0.05,0.95."
)
@click.option(
    "--exceedance", metavar="Y,...", callback=_numbers, help="Add the probability of more than Y."
)
@click.option("--latent", is_flag=True, help="Describe the function, without the noise.")
@options.missing
@options.overwrite
@cluster.options
def predict(quantiles: list[float], exceedance: list[float], latent: bool, **shared: Any) -> None:
    """Write the mean and std for each row of DATA."""
    from dsgp.model.writing import prediction

    _write(partial(prediction, quantiles=quantiles, exceedance=exceedance), not latent, **shared)


@click.command()
@click.argument("model_path", metavar="MODEL")
@options.data
@_output
@options.keep
@click.option(
    "-n", "--n-samples", type=click.IntRange(1), default=1, metavar="N", help="How many draws."
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="S", help="Names the draws.")
@click.option("--include-noise", is_flag=True, help="Draw new observations, not the function.")
@options.missing
@options.overwrite
@cluster.options
def sample(n_samples: int, seed: int, include_noise: bool, **shared: Any) -> None:
    """Write draws of the function at the rows of DATA."""
    from dsgp.model.writing import draws

    _write(partial(draws, count=n_samples, seed=seed), include_noise, **shared)


def _write(
    results: Callable[..., Any],
    noisy: bool,
    model_path: str,
    data: Any,
    output: str,
    keep: list[str] | None,
    missing: str | None,
    overwrite: bool,
    connect: Any,
) -> None:
    """`results(model, noisy=)` gives the `Prediction` to write."""
    from dsgp.data import check_output
    from dsgp.data.storage.location import Location
    from dsgp.model import file, writing
    from dsgp.progress import Progress

    target, command = Location.of(output), click.get_current_context().info_name or ""
    if not target.name.lower().endswith(_ENDINGS):
        raise click.UsageError(
            f"end the output's name in .nc, .zarr, .parquet or .csv, not {str(target)!r}"
        )
    model = file.load(model_path)
    try:
        prediction = results(model, noisy=noisy)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    check_output(target, overwrite, [Location.of(model_path)])  # before the data is parsed
    source = model.source(data, target=False, noisy=noisy)
    with connect as client, Progress(command, True) as progress:
        n_results = writing.write(
            model,
            model.passes(source, client, missing or model.settings.missing),
            prediction,
            target,
            keep=keep,
            overwrite=overwrite,
            show=progress.share,
        )
    without = f", {source.n_rows - n_results:,} with no result" * (n_results < source.n_rows)
    say(f"Wrote {source.n_rows:,} rows to {output}{without}")
