"""The `dsgp` command. Each command imports what it needs, so that `--help` is instant."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from dsgp import disk, display
from dsgp._version import __version__
from dsgp.cli import data_commands, demo, model_commands, predict, update
from dsgp.cli.options import Terminated, say

_EXPECTED = ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError
#: The signals that ask a process to end. Windows has no SIGHUP.
_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Commands(click.Group):
    """Turns any failure into one message, with no credentials or control characters in it."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _terminable(), _warnings_as_notes(), disk.writing("the output"):
                return super().invoke(ctx)
        except Terminated as signalled:
            with suppress(OSError):  # after SIGHUP there is no terminal
                say("Terminated.")
            ctx.exit(128 + signalled.args[0])
        except click.ClickException as error:
            error.message = display.message(error.message)  # type: ignore[misc]
            raise
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            expected = isinstance(error, _EXPECTED) and str(error)
            text = expected or f"{type(error).__name__}: {error}"
            raise click.ClickException(display.message(text)) from error


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    shown = warnings.showwarning
    warnings.showwarning = lambda message, *_, **__: say(f"Note: {message}")  # type: ignore
    try:
        yield
    finally:
        warnings.showwarning = shown


@contextmanager
def _terminable() -> Iterator[None]:
    """Inside, SIGTERM and SIGHUP raise `Terminated`, unless they are ignored, as under nohup."""

    def terminate(number: int, _: object) -> None:
        if not isinstance(sys.exception(), Terminated):  # a repeat must not cut the tidying short
            raise Terminated(number)

    def unraisable(report: Any) -> None:
        if report.exc_type is Terminated:  # Python drops what a finaliser raises, so send it again
            threading.Timer(0.05, signal.raise_signal, report.exc_value.args).start()
        else:
            hook(report)

    hook, sys.unraisablehook = sys.unraisablehook, unraisable
    heeded = [number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, terminate) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        sys.unraisablehook = hook


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dsgp")
@click.option("--traceback", is_flag=True, help="Show where a failure came from.")
def main(traceback: bool) -> None:
    """Sparse Gaussian process regression for data that does not fit in memory.

    Start with `dsgp demo`.
    """


for _command in (
    demo.demo,
    predict.predict,
    predict.sample,
    update.update,
    *model_commands.COMMANDS,
    *data_commands.COMMANDS,
):
    main.add_command(_command)
