"""A fitted model, described for people and for programs."""

import textwrap
from html import escape
from typing import Any

import numpy as np

from dsgp.model.diagnosis import STOP_REASONS, notes, relevance
from dsgp.model.fitted import Model


def facts(model: Model) -> dict[str, Any]:
    """The model as JSON values."""
    report, parameters = model.report, model.posterior.parameters
    return {
        "method": model.settings.method,
        "likelihood": model.likelihood.name,
        "n_inducing": len(parameters.inducing),
        "n_rows": report.n_rows,
        "n_dropped": report.n_dropped,
        "inputs": model.schema.input_names,
        "target": model.schema.target,
        "trend": model.settings.trend,
        "kernel": repr(parameters.kernel),
        "kernel_parameters": {
            k: np.asarray(v).tolist() for k, v in parameters.kernel.values().items()
        },
        "noise_variance": parameters.noise_variance,
        "jitter": parameters.jitter,
        "objective": model.posterior.objective,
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


def summary(model: Model) -> Summary:
    overview, inputs, said = _overview(model), _inputs(model), notes(model)
    blocks = [_aligned(overview), _aligned(inputs)]
    blocks += [
        textwrap.fill(note, 96, break_long_words=False, break_on_hyphens=False) for note in said
    ]
    result = Summary("\n\n".join(blocks))
    items = "".join(f"<li>{escape(note)}</li>" for note in said)
    result.html = f"<div>{_table(overview, False)}{_table(inputs, True)}<ul>{items}</ul></div>"
    return result


def _overview(model: Model) -> list[tuple[str, ...]]:
    report, parameters = model.report, model.posterior.parameters
    method, objective = model.settings.method, model.posterior.objective
    size = "" if method == "exact" else f", {len(parameters.inducing):,} inducing points"
    known = ", plus each row's known noise" if report.known_variance else ""
    noise = ("noise sd", f"{parameters.noise_variance**0.5:.4g}{known}")
    if model.likelihood.name != "gaussian":
        noise = ("likelihood", model.likelihood.name)
    return [
        ("method", f"{method}{size}, {model.settings.trend} trend"),
        (
            "rows",
            f"{report.n_rows:,}" + (f" of {model.schema.target}" if model.schema.target else ""),
        ),
        ("kernel", repr(parameters.kernel)),
        noise,
        ("objective", f"{objective:,.3f} ({objective / report.n_rows:.4f} a row)"),
        ("stopped", f"after {report.seconds:.1f} s, because {STOP_REASONS[report.stop_reason]}"),
    ]


def _inputs(model: Model) -> list[tuple[str, ...]]:
    shares, columns = relevance(model), model.schema.input_columns
    sensitivity = model.posterior.parameters.kernel.sensitivity(len(columns))
    rows: list[tuple[str, ...]] = [("input", "relevance", "lengthscale")]
    for (name, share), column, inverse in zip(shares.items(), columns, sensitivity, strict=True):
        length = "" if not inverse else _length(1 / inverse, column.kind == "time")
        rows.append((name, f"{share:.2f}", length))
    return rows


def _length(value: float, is_time: bool) -> str:
    if not is_time:
        return f"{value:.4g}"
    units = (("days", 86400), ("h", 3600), ("min", 60))
    unit, seconds = next((item for item in units if value >= 2 * item[1]), ("s", 1))
    return f"{value / seconds:.4g} {unit}"


def _aligned(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _table(rows: list[tuple[str, ...]], header: bool) -> str:
    def cell(text: str, heading: bool) -> str:
        tag = "th" if heading else "td"
        return f'<{tag} style="text-align:left">{escape(text)}</{tag}>'

    lines = (
        "".join(cell(text, (i if header else j) == 0) for j, text in enumerate(row))
        for i, row in enumerate(rows)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
