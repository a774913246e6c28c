"""The `dsgp` command. Each command imports what it needs, so that `--help` is instant."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from dsgp import disk
from dsgp._version import __version__
from dsgp.cli import data_commands, demo, model_commands
from dsgp.cli.options import Terminated, say

_EXPECTED = ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError


class _Commands(click.Group):
    """Turns any failure into one message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _terminable(), warnings.catch_warnings(), disk.writing("the output"):
                warnings.showwarning = lambda message, *_, **__: say(f"Note: {message}")  # type: ignore
                return super().invoke(ctx)
        except Terminated:
            say("Terminated.")
            ctx.exit(128 + signal.SIGTERM)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            expected = isinstance(error, _EXPECTED) and str(error)
            raise click.ClickException(expected or f"{type(error).__name__}: {error}") from error


@contextmanager
def _terminable() -> Iterator[None]:
    """Inside, SIGTERM raises `Terminated`."""

    def terminate(*_: object) -> None:
        if not isinstance(sys.exception(), Terminated):  # a repeat must not cut the tidying short
            raise Terminated

    def unraisable(report: Any) -> None:
        if report.exc_type is Terminated:  # raised in a finaliser, where Python drops it
            threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            hook(report)

    hook, sys.unraisablehook = sys.unraisablehook, unraisable
    handler = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        sys.unraisablehook = hook


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dsgp")
@click.option("--traceback", is_flag=True, help="Show where a failure came from.")
def main(traceback: bool) -> None:
    """Sparse Gaussian process regression for data that does not fit in memory.

    Start with `dsgp demo`.
    """


for _command in (demo.demo, *model_commands.COMMANDS, *data_commands.COMMANDS):
    main.add_command(_command)
