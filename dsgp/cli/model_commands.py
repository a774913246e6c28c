"""fit, evaluate and info."""

from pathlib import Path
from typing import Any

import click

from dsgp.cli import cluster, data_commands, options
from dsgp.cli.options import Terminated, print_json, say
from dsgp.display import printable

#: EX_TEMPFAIL: the fit is unfinished, and the same command carries on.
_CARRY_ON = 75
_KERNELS = {
    "squared-exponential": "SquaredExponential",
    "se": "SquaredExponential",
    "matern12": "Matern12",
    "matern32": "Matern32",
    "matern52": "Matern52",
    "rational-quadratic": "RationalQuadratic",
    "linear": "Linear",
}
_METHODS = ["tight", "vfe", "fitc", "pep", "dtc", "sor", "svgp", "vecchia"]


@click.command(short_help="Fit a model to data.", context_settings={"show_default": True})
@options.data
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option(
    "-m",
    "--n-inducing",
    type=options.count_or_auto,
    metavar="M",
    help="Inducing points, or auto.  [default: 256; auto for vecchia]",
)
@click.option(
    "--n-neighbors",
    type=options.count_or_auto,
    metavar="K",
    help="For vecchia: the rows that each prediction is conditioned on.  [default: auto]",
)
@click.option(
    "--method",
    type=click.Choice(_METHODS),
    help="vecchia predicts best, and keeps the rows in the model. The others use inducing points "
    "alone: fitc is the SPGP, and svgp trains on minibatches.  [default: tight]",
)
@click.option(
    "--likelihood",
    type=click.Choice(["gaussian", "bernoulli", "poisson"]),
    default="gaussian",
    help="For a number, classes (two or more), or counts.",
)
@click.option(
    "--dispersion",
    metavar="auto|none|D",
    callback=options.name_or_number,
    help="For counts: their variance is mean + D mean^2. none is the Poisson.  [default: auto]",
)
@click.option(
    "--kernel",
    type=click.Choice([*_KERNELS, "auto"], case_sensitive=False),
    help="auto chooses from the data.  [default: squared-exponential; auto for vecchia]",
)
@click.option(
    "--noise",
    metavar="NAME",
    help="gaussian, varying (with the inputs), student-t (for wild values), or auto.  "
    "[default: auto for vecchia, else gaussian]",
)
@click.option(
    "--target-transform",
    type=click.Choice(["none", "log", "power", "auto"]),
    help="Model a transformed target. Results stay in its own units.  "
    "[default: auto for vecchia, else none]",
)
@click.option(
    "--trend",
    type=click.Choice(["constant", "zero", "linear"]),
    default="constant",
    help="The prior mean.",
)
@click.option(
    "--unknown-mean",
    is_flag=True,
    default=None,
    help="Count the trend's error in the error bars, as vecchia always does.",
)
@options.missing
@click.option("--seed", type=click.IntRange(0), default=0, metavar="S", help="For the subsamples.")
@click.option("--max-iter", type=click.IntRange(0), metavar="K", help="Iterations in each stage.")
@click.option("--max-time", type=click.FloatRange(0), metavar="SECONDS", help="For the whole fit.")
@click.option(
    "--checkpoint",
    metavar="DIR",
    help="Keep the fit's state here, and resume from it. Running out of time, or SIGTERM, then "
    "exits with 75 and writes no model.",
)
@click.option(
    "--temp-dir",
    metavar="DIR",
    help="For vecchia: where rows are sorted. All workers must share it.  [default: TMPDIR]",
)
@options.overwrite
@cluster.options
def fit(
    data: Any,
    output: str,
    method: str | None,
    likelihood: str,
    seed: int,
    checkpoint: str | None,
    overwrite: bool,
    connect: Any,
    **settings: Any,
) -> None:
    """Fit a model to DATA: a zarr store, a table, a grid, or a glob or folder of them."""
    if likelihood != "gaussian" and method not in (None, "svgp"):
        raise click.UsageError(f"--likelihood {likelihood} has only one method, svgp")
    if checkpoint and Path(checkpoint).resolve() == Path(output).resolve():
        raise click.UsageError("the checkpoint and the model need different names")
    try:
        gp = _estimator(method, likelihood, settings).set_params(random_state=seed, verbose=True)
        _check_target(output, overwrite)
        source = _training_source(data, labels=likelihood == "bernoulli")
        _check_target(output, overwrite, source.locations)
        with connect as client:
            gp.fit(source, client=client, checkpoint=checkpoint)
            paused = checkpoint is not None and gp.stop_reason_ == "max_time"
            if not paused:
                gp.set_params(verbose="auto").save(output, overwrite=overwrite)
    except Terminated:
        if checkpoint is None:
            raise
        paused = True
    if paused:
        say(f"The fit is unfinished: the same command carries on from {checkpoint}.")
        raise click.exceptions.Exit(_CARRY_ON)
    click.echo(gp.summary())
    say(f"Wrote {output}")


def _estimator(method: str | None, likelihood: str, settings: dict[str, Any]) -> Any:
    """An option that was left out is the estimator's own default."""
    from dsgp import SparseGP, VecchiaGP, kernels
    from dsgp.estimators.non_gaussian import NON_GAUSSIAN

    given: dict[str, Any] = {
        k: None if v == "none" else v for k, v in settings.items() if v is not None
    }
    if given.get("kernel") in _KERNELS:
        given["kernel"] = getattr(kernels, _KERNELS[given["kernel"]])()
    if likelihood != "gaussian":
        gp, kind = NON_GAUSSIAN[likelihood](), f"{likelihood} targets"
    elif method == "vecchia":
        gp, kind = VecchiaGP(), "gaussian targets with --method vecchia"
    else:
        method = method or "tight"
        gp, kind = SparseGP(method=method), f"gaussian targets with --method {method}"
    if unsuited := sorted(given.keys() - gp.get_params().keys()):
        raise click.UsageError(f"--{unsuited[0].replace('_', '-')} is not for {kind}")
    try:
        gp.set_params(**given)._settings().check()
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    return gp


def _check_target(output: str, overwrite: bool, inputs: Any = ()) -> None:
    from dsgp.model.file import check_target

    try:
        check_target(output, overwrite, inputs)
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _training_source(data: Any, labels: bool) -> Any:
    from dsgp.data import as_source

    source = as_source(data, target=True, labels=labels)
    if source.schema.named:
        say(f"Inputs: {', '.join(column.name for column in source.schema.columns)}")
    return source


@click.command()
@click.argument("model_path", metavar="MODEL")
@options.data
@options.missing
@options.as_json
@cluster.options
def evaluate(model_path: str, data: Any, missing: str | None, as_json: bool, connect: Any) -> None:
    """Score a model's predictions against the targets in DATA."""
    from dsgp.model import file, predict
    from dsgp.model.several import Several

    model = file.load(model_path)
    source = model.source(data, target=True)
    with connect as client:
        scores = predict.evaluate(
            model, model.passes(source, client, missing or model.settings.missing)
        )
    if isinstance(model, Several):
        scores = {"target": model.names} | {name: v.tolist() for name, v in scores.items()}
    if as_json:
        print_json(scores)
    else:
        print_scores(scores)


def print_scores(scores: dict[str, Any]) -> None:
    for name, value in scores.items():
        cells = map(_cell, value if isinstance(value, list) else [value])
        click.echo(f"{name:<16} {' '.join(cell.ljust(12) for cell in cells)}".rstrip())


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return printable(value)
    return format(value, "," if isinstance(value, int) else ".5g")


@click.command()
@click.argument("data", metavar="MODEL|DATA")
@options.reading
@options.as_json
def info(data: str, as_json: bool, **reading: Any) -> None:
    """Describe a model, or a data set."""
    from dsgp.archive import is_archive

    if not (isinstance(data, str) and (data.endswith(".dsgp") or is_archive(Path(data)))):
        data_commands.describe_data(data, as_json, **reading)
        return
    from dsgp.model import file, summary

    model = file.load(data)
    if as_json:
        print_json(summary.facts(model))
    else:
        click.echo(summary.summary(model))


COMMANDS = (fit, evaluate, info)
