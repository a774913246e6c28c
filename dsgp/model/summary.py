"""A fitted model, described for people and for programs."""

import textwrap
from html import escape
from typing import Any

import numpy as np

from dsgp.display import printable
from dsgp.model.advice import STOP_REASONS, notes
from dsgp.model.diagnosis import relevance
from dsgp.model.fitted import Model
from dsgp.model.several import Several, each_target
from dsgp.training.kernel_words import kernel_words

Row = tuple[str, ...]

_HEADER = ("input", "relevance", "lengthscale")
#: The inputs that are listed in full, and the width of the text.
_LISTED, _WIDTH = 16, 96


def facts(model: Model | Several) -> dict[str, Any]:
    """The model as JSON values."""
    if isinstance(model, Several):
        return {"targets": model.names, "models": [facts(each) for each in model.models]}
    report, parameters = model.report, model.posterior.parameters
    return {
        "method": model.settings.method,
        "likelihood": model.likelihood.name,
        "n_inducing": len(parameters.inducing),
        "n_rows": report.n_rows,
        "n_dropped": report.n_dropped,
        "inputs": model.encoding.names,
        "target": model.schema.target,
        "trend": model.settings.trend,
        "kernel": repr(parameters.kernel),
        "kernel_parameters": {
            k: np.asarray(v).tolist() for k, v in parameters.kernel.values().items()
        },
        "noise_variance": parameters.noise_variance,
        "jitter": parameters.jitter,
        "target_transform": model.transform and model.transform.to_record(),
        "objective": model.objective,
        "n_iter": report.n_iter,
        "converged": report.converged,
        "stop_reason": report.stop_reason,
        "seconds": report.seconds,
        "relevance": relevance(model),
        "notes": notes(model),
    }


class Summary(str):
    """The report as text, which Jupyter shows as tables."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summary(model: Model | Several) -> Summary:
    """For several targets, each one's in turn."""
    parts = [_summary(each) for each in each_target(model)]
    result = Summary("\n\n\n".join(parts))
    result.html = "<hr>".join(part.html for part in parts)
    return result


def _summary(model: Model) -> Summary:
    overview, inputs = (
        [tuple(map(printable, row)) for row in rows] for rows in (_overview(model), _inputs(model))
    )
    said = list(map(printable, notes(model)))
    result = Summary(_text(overview, inputs, said))
    result.html = _html(overview, inputs, said)
    return result


def _overview(model: Model) -> list[Row]:
    report, parameters = model.report, model.posterior.parameters
    method, objective = model.settings.method, model.objective
    has_inducing = model.settings.approximation.has_inducing
    size = f", {len(parameters.inducing):,} inducing points" if has_inducing else ""
    known = ", plus each row's known noise" if report.known_variance else ""
    heading, noise = model.likelihood.describe()
    return [
        ("method", f"{method}{size}, {model.settings.trend} trend"),
        (
            "rows",
            f"{report.n_rows:,}"
            + (f", with the target {model.schema.target}" if model.schema.target else ""),
        ),
        *([("transform", model.transform.describe())] if model.transform else []),
        *([("chosen", chosen)] if (chosen := _chosen(model)) else []),
        ("kernel", repr(parameters.kernel)),
        *([("cell effects", ", ".join(names))] if (names := model.encoding.effect_names) else []),
        (heading, noise + known),
        *model.posterior.describe(),
        ("objective", f"{objective:,.3f} ({objective / report.n_rows:.4f} a row)"),
        ("stopped", f"after {report.seconds:.1f} s, because {STOP_REASONS[report.stop_reason]}"),
    ]


def _chosen(model: Model) -> str:
    """What "auto" chose for the kernel and the inducing points."""
    settings, parameters = model.settings, model.posterior.parameters
    words = kernel_words(parameters.kernel) * settings.automatic_kernel
    if settings.n_inducing == "auto":
        words.append(f"{len(parameters.inducing):,} inducing points")
    return ", ".join(words)


def _inputs(model: Model) -> list[Row]:
    """The strongest first."""
    shares, encoding = relevance(model), model.encoding
    sensitivity = model.posterior.parameters.kernel.sensitivity(len(encoding.names))
    rows: list[Row] = []
    for name, (first, *_) in encoding.reported.items():
        kind, inverse = encoding.input_columns[first].kind, sensitivity[first]
        has_length = inverse and not (kind == "text" and encoding.by_column)
        length = _length(1 / inverse, kind == "time") if has_length else ""
        rows.append((name, f"{shares[name]:.2f}", length))
    return sorted(rows, key=lambda row: -shares[row[0]])


def _length(value: float, is_time: bool) -> str:
    if not is_time:
        return f"{value:.4g}"
    units = (("days", 86400), ("h", 3600), ("min", 60))
    unit, seconds = next((item for item in units if value >= 2 * item[1]), ("s", 1))
    return f"{value / seconds:.4g} {unit}"


def _text(overview: list[Row], inputs: list[Row], said: list[str]) -> str:
    def wrapped(text: str, indent: int = 0) -> str:
        options: Any = {"break_long_words": False, "break_on_hyphens": False}
        return textwrap.fill(text, _WIDTH, subsequent_indent=" " * indent, **options)

    indent = max(len(name) for name, _ in overview) + 2
    head = "\n".join(wrapped(name.ljust(indent) + value, indent) for name, value in overview)
    rows = [_HEADER, *inputs[:_LISTED]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if inputs[_LISTED:]:
        lines.append(f"and {_others(inputs)}")
    return "\n\n".join([head, "\n".join(lines), *map(wrapped, said)])


def _html(overview: list[Row], inputs: list[Row], said: list[str]) -> str:
    def cell(tag: str, text: str) -> str:
        wrap = "white-space:nowrap" if tag == "th" else "overflow-wrap:anywhere"
        return f'<{tag} style="text-align:left;vertical-align:top;{wrap}">{escape(text)}</{tag}>'

    def table(*rows: list[str]) -> str:
        lines = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
        return f'<table style="margin:0 0 1em 0;table-layout:auto">{lines}</table>'

    def listed(rows: list[Row]) -> str:
        header = [cell("th", text) for text in _HEADER]
        return table(header, *([cell("td", text) for text in row] for row in rows))

    parts = [table(*([cell("th", name), cell("td", value)] for name, value in overview))]
    parts.append(listed(inputs[:_LISTED]))
    if rest := inputs[_LISTED:]:
        parts.append(f"<details><summary>{_others(inputs)}</summary>{listed(rest)}</details>")
    parts += [f'<p style="margin:0.5em 0">{escape(note)}</p>' for note in said]
    # These classes stop Jupyter from typesetting a name that has a $ in it.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:56em">{"".join(parts)}</div>'
    )


def _others(inputs: list[Row]) -> str:
    return f"{len(inputs) - _LISTED} more, of relevance {inputs[_LISTED][1]} or less"
