"""The predict command."""

from typing import Any

import click

from dsgp.cli import cluster, options
from dsgp.cli.options import say

_ENDINGS = (".zarr", ".nc", ".parquet", ".csv")


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    return [click.FLOAT(part, option, context) for part in text.split(",")] if text else []


@click.command()
@click.argument("model_path", metavar="MODEL")
@options.data
@click.option(
    "-o", "--output", required=True, metavar="OUT", help="A .nc, .zarr, .parquet or .csv."
)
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
def predict(
    model_path: str,
    data: Any,
    output: str,
    keep: list[str] | None,
    quantiles: list[float],
    exceedance: list[float],
    latent: bool,
    missing: str | None,
    overwrite: bool,
    connect: Any,
) -> None:
    """Write the mean and std for each row of DATA."""
    from dsgp.data import check_output
    from dsgp.data.storage.location import Location
    from dsgp.model import file, writing
    from dsgp.progress import Progress

    target = Location.of(output)
    if not target.name.lower().endswith(_ENDINGS):
        raise click.UsageError(
            f"end the output's name in .nc, .zarr, .parquet or .csv, not {str(target)!r}"
        )
    model = file.load(model_path)
    try:
        prediction = writing.prediction(model, not latent, quantiles, exceedance)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    check_output(target, overwrite, [Location.of(model_path)])  # before the data is parsed
    source = model.source(data, target=False, noisy=not latent)
    with connect as client, Progress("predict", True) as progress:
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
