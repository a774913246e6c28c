"""The `dsgp` command. Each command imports what it needs, so that `--help` is instant."""

import signal
import warnings
from typing import Any

import click

from dsgp._version import __version__
from dsgp.cli import data_commands, demo, model_commands
from dsgp.cli.options import Terminated, say


class _Commands(click.Group):
    """Turns any failure into one message."""

    def invoke(self, ctx: click.Context) -> Any:
        def terminate(*_: object) -> None:
            raise Terminated

        before = signal.signal(signal.SIGTERM, terminate)
        try:
            with warnings.catch_warnings():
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
            expected = isinstance(
                error, ValueError | TypeError | OSError | ImportError | RuntimeError
            )
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            raise click.ClickException(message) from error
        finally:
            signal.signal(signal.SIGTERM, before)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dsgp")
@click.option("--traceback", is_flag=True, help="Show where a failure came from.")
def main(traceback: bool) -> None:
    """Sparse Gaussian process regression for data that does not fit in memory.

    Start with `dsgp demo`.
    """


for _command in (demo.demo, *model_commands.COMMANDS, *data_commands.COMMANDS):
    main.add_command(_command)
