"""The update command."""

from typing import Any

import click

from dsgp.cli import cluster, options
from dsgp.cli.options import say


@click.command()
@click.argument("model_path", metavar="MODEL")
@options.data
@click.option("-o", "--output", metavar="MODEL", help="The file to write.  [default: MODEL itself]")
@options.missing
@options.overwrite
@cluster.options
def update(
    model_path: str,
    data: Any,
    output: str | None,
    missing: str | None,
    overwrite: bool,
    connect: Any,
) -> None:
    """Absorb the rows of DATA into a model, at its fitted parameters."""
    from dsgp.model import file
    from dsgp.model.update import update

    output = output or model_path
    # The model is read once the output is held, so that it includes any update made meanwhile.
    with file.replacing(output, overwrite) as draft:
        model = file.load(model_path)
        source = model.source(data, target=True)
        file.check_target(output, overwrite, source.locations)
        with connect as client:
            new = update(model, model.passes(source, client, missing or model.settings.missing))
        file.save(new, draft, overwrite=False)
    added = new.report.n_rows - model.report.n_rows
    say(f"Absorbed {added:,} of {source.n_rows:,} rows, for {new.report.n_rows:,}. Wrote {output}")
