"""convert, and info on data."""

import click

from dsgp.cli.options import print_json


def describe_data(path: str, as_json: bool) -> None:
    from dsgp.data import as_source

    source = as_source(path, target=False)
    if as_json:
        print_json({"rows": source.n_rows, "inputs": source.schema.input_names})
    else:
        click.echo(f"{source.n_rows:,} rows of {', '.join(source.schema.input_names)}")


COMMANDS: tuple[click.Command, ...] = ()
