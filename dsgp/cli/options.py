"""Options that several commands share, and their ways of printing."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import click

from dsgp import display

Command = Callable[..., Any]


class Terminated(BaseException):
    """The process was sent SIGTERM or SIGHUP, whose number is the argument."""


def say(message: str) -> None:
    """Progress and remarks go to standard error."""
    click.echo(display.message(message), err=True)


def print_json(record: dict[str, Any]) -> None:
    click.echo(json.dumps({name: _finite(value) for name, value in record.items()}, indent=2))


def _finite(value: Any) -> Any:
    """With None for NaN and infinity, which JSON lacks."""
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _items(_context: object, _option: object, text: str | None) -> list[str] | None:
    """The items of an option such as `--x a,b`."""
    return [item.strip() for item in text.split(",")] if text else None


def name_or_number(_context: object, _option: object, text: str | None) -> str | float | None:
    with suppress(ValueError):
        return text and float(text)
    return text


def count_or_auto(text: str | int) -> int | str:
    """An option's type. The estimator checks the value."""
    return int(text) if str(text).isdecimal() else text


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
keep = click.option(
    "--keep", metavar="A,B", callback=_items, help="Columns to copy beside the results."
)
missing = click.option(
    "--missing",
    type=click.Choice(["error", "drop", "impute"]),
    help="For a row with a blank, NaN or infinity.  "
    "[default: impute for vecchia, else error; later, as the model was fitted]",
)


#: The options that say how to read data, by the names that `open_data` has for them.
_READING = {
    "categorical": click.option(
        "--categorical", metavar="A,B", callback=_items, help="Columns of numbers that are levels."
    ),
    "na_values": click.option(
        "--na-values", metavar="A,B", callback=_items, help="Words or numbers that mean missing."
    ),
    "decimal": click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark, where 1,234 could be read either way.",
    ),
    "date_format": click.option(
        "--date-format",
        metavar="FORMAT",
        help="Such as %d/%m/%Y, where 01/02/2024 could be read either way.",
    ),
    "absent_chunks": click.option(
        "--absent-chunks",
        type=click.Choice(["check", "fill"]),
        default="check",
        help="fill confirms that a zarr store's absent chunks hold only the fill value.",
    ),
}
#: The options that give columns their roles, likewise.
_ROLES = {
    "y": click.option("--y", metavar="NAME", help="The target's column or array, or several: A,B."),
    "x": click.option(
        "--x", metavar="A,B,C", callback=_items, help="The inputs.  [default: the other columns]"
    ),
    "exclude": click.option(
        "--exclude", metavar="A,B", callback=_items, help="Columns to leave out of the inputs."
    ),
    "y_variance": click.option(
        "--y-variance",
        metavar="NAME",
        callback=name_or_number,
        help="Each row's known noise variance, or one number.",
    ),
    "sample_weight": click.option(
        "--sample-weight", metavar="NAME", help="Each row's weight: 2 is the row twice."
    ),
    "exposure": click.option(
        "--exposure",
        metavar="NAME",
        callback=name_or_number,
        help="For counts: the column to which they are proportional, or one number.",
    ),
    "real_values": click.option(
        "--real-values",
        metavar="A,B",
        callback=_items,
        help="Values of the target, such as -999, that are not codes for gaps.",
    ),
}
reading = stacked(*_READING.values())


def data(command: Command) -> Command:
    """Adds DATA and the options for reading it. The command gets what `open_data` returns."""

    @stacked(click.argument("data"), *_ROLES.values(), reading)
    @wraps(command)
    def with_data(data: str, **rest: Any) -> Any:
        from dsgp.data import MissingTarget

        opened = _open(data, **{name: rest.pop(name) for name in _ROLES | _READING})
        try:
            return command(data=opened, **rest)
        except MissingTarget as error:
            message = f"--y is needed, to say which column is the target{error.choice}"
            raise click.UsageError(message) from error

    return with_data


def _open(path: str, y: str | None, **choices: Any) -> Any:
    from dsgp.data import open_data

    if y and "," in y:
        with suppress(ValueError):  # one column's name may have a comma in it
            return open_data(path, y=y, **choices)
        return open_data(path, y=_items(None, None, y), **choices)
    return open_data(path, y=y, **choices)
