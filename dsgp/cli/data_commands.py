"""convert, and info on data."""

from functools import wraps
from typing import Any

import click

from dsgp.cli import options
from dsgp.cli.options import Command, print_json, say


def reading(command: Command) -> Command:
    """Adds the options that settle how ambiguous data is read. It goes below `options.data`."""

    @options.stacked(
        click.option("--categorical", metavar="A,B", help="Columns of numbers that are levels."),
        click.option("--na-values", metavar="A,B", help="Words or numbers that mean missing."),
        click.option(
            "--decimal",
            type=click.Choice([".", ","]),
            help="The decimal mark, where 1,234 could be read either way.",
        ),
        click.option(
            "--date-format",
            metavar="FORMAT",
            help="Such as %d/%m/%Y, where 01/02/2024 could be read either way.",
        ),
        click.option(
            "--absent-chunks",
            type=click.Choice(["check", "fill"]),
            default="check",
            help="fill confirms that a zarr store's absent chunks hold only the fill value.",
        ),
    )
    @wraps(command)
    def settled(data: Any, **rest: Any) -> Any:
        from dsgp.data import open_data

        given = {name: rest.pop(name) for name in ("decimal", "date_format", "absent_chunks")}
        given |= {name: options.split(rest.pop(name)) for name in ("categorical", "na_values")}
        plain = not any(value not in (None, "check") for value in given.values())
        return command(data=data if plain else open_data(data, **given), **rest)

    return settled


@click.command(short_help="Copy data into a zarr store that is quick to read.")
@options.data
@reading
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
    target = f", with the target {schema.target}" if schema.target else ""
    say(f"Wrote {source.n_rows:,} rows to {output}{target}")


def describe_data(data: Any, as_json: bool) -> None:
    from dsgp.data import describe

    found = describe(data)
    if as_json:
        print_json(found)
        return
    columns = found["columns"]
    target = f", target {found['target']}" if found["target"] else ""
    click.echo(f"{found['source']}: {found['rows']:,} rows, {len(columns):,} columns{target}")
    table = [("column", "kind", "rows", "missing", "values", "storage")] + [
        (c["name"], c["kind"], f"{c['rows']:,}", f"{c['missing']:,}", _values(c), c["storage"])
        for c in columns
    ]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, "<<>><<", widths, strict=True)
        click.echo("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
    for column in columns:
        if "problem" in column:
            click.echo(f"Unusable: {column['problem']}")


def _values(column: dict[str, Any]) -> str:
    if "levels" in column:
        return f"{len(column['levels'])} levels"
    if "min" not in column:
        return "unusable" if "problem" in column else "none"
    style = "" if column["kind"] == "time" else ".7g"
    return f"{column['min']:{style}} to {column['max']:{style}}"


COMMANDS = (convert,)
