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
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in record.items()
    }
    click.echo(json.dumps(finite, indent=2))


def split(items: str | None) -> list[str] | None:
    """The items of an option such as `--x a,b`."""
    return [item.strip() for item in items.split(",")] if items else None


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
missing = click.option(
    "--missing",
    type=click.Choice(["error", "drop"]),
    help="For a row with a blank, NaN or infinity.  [default: error, or as the model was fitted]",
)


def data(command: Command) -> Command:
    """Adds DATA and the options for reading it. The command gets what `open_data` returns."""

    @stacked(
        click.argument("data"),
        click.option("--y", metavar="NAME", help="The target's column, array or variable."),
        click.option("--x", metavar="A,B,C", help="The inputs.  [default: the other columns]"),
        click.option("--exclude", metavar="A,B", help="Columns to leave out of the inputs."),
        click.option(
            "--y-variance", metavar="NAME", help="Each row's known noise variance, or one number."
        ),
    )
    @wraps(command)
    def opened(data: Any, x: str | None, y: str | None, y_variance: Any, **rest: Any) -> Any:
        from dsgp.data import open_data

        with suppress(TypeError, ValueError):
            y_variance = float(y_variance)
        exclude = split(rest.pop("exclude"))
        data = open_data(data, x=split(x), y=y, y_variance=y_variance, exclude=exclude)
        return command(data=data, **rest)

    return opened
