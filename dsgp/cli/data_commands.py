"""convert, and info on data."""

from typing import Any

import click

from dsgp.cli import options
from dsgp.cli.options import print_json, say
from dsgp.display import printable


@click.command(short_help="Copy data into a zarr store that is quick to read.")
@options.data
@click.argument("output", metavar="OUT.zarr")
@options.overwrite
def convert(data: Any, output: str, overwrite: bool) -> None:
    """Copy DATA into a zarr store that is quick to read, with checksums and the columns' names."""
    from dsgp.data import convert
    from dsgp.progress import Progress

    with Progress("convert", True) as progress:
        source = convert(data, output, overwrite=overwrite, progress=progress.share)
    schema = source.schema
    if schema.named:
        say(f"Inputs: {', '.join(column.name for column in schema.columns)}")
    names = ", ".join(column.name for column in schema.targets if column.name)
    target = names and f", with the target{'s' * (len(schema.targets) > 1)} {names}"
    say(f"Wrote {source.n_rows:,} rows to {output}{target}")


def describe_data(path: str, as_json: bool, **reading: Any) -> None:
    from dsgp.data import describe, open_data

    found = describe(open_data(path, **reading))
    if as_json:
        print_json(found)
        return
    columns = found["columns"]
    target = f", target {printable(found['target'])}" if found["target"] else ""
    click.echo(f"{found['source']}: {found['rows']:,} rows, {len(columns):,} columns{target}")
    table: list[tuple[str, ...]] = [("column", "kind", "rows", "missing", "values", "storage")] + [
        (c["name"], c["kind"], f"{c['rows']:,}", f"{c['missing']:,}", _values(c), c["storage"])
        for c in columns
    ]
    table = [tuple(map(printable, row)) for row in table]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, "<<>><<", widths, strict=True)
        click.echo("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
    for column in columns:
        if "problem" in column:
            click.echo(f"Unusable: {printable(column['problem'])}")


def _values(column: dict[str, Any]) -> str:
    if "levels" in column:
        return f"{len(column['levels'])} levels"
    if "min" not in column:
        return "unusable" if "problem" in column else "none"
    style = "" if column["kind"] == "time" else ".7g"
    return f"{column['min']:{style}} to {column['max']:{style}}"


COMMANDS = (convert,)
