"""Brings stored records up to the current format version, which docs/formats.md describes."""

from typing import Any

Record = dict[str, Any]


def model(record: Record) -> Record:
    return _model_from_1(record) if record["version"] == 1 else record


def checkpoint(record: Record) -> Record:
    return _checkpoint_from_1(record) if record["version"] == 1 else record


def _model_from_1(record: Record) -> Record:
    """Version 1 kept the likelihood beside the posterior, and the noise apart from it."""
    name, posterior = record["settings"]["likelihood"], record["posterior"]
    likelihood = None if name == "gaussian" else {"name": name, "fields": record["likelihood"]}
    if record["settings"]["method"] == "exact":
        rows = {"y": posterior["y"], "variance": posterior["known"]}
        posterior = {"parameters": _parameters_from_1(posterior["parameters"], None), "rows": rows}
    else:
        posterior = _sparse_from_1(posterior, likelihood)
    schema = schema_from_1(record["schema"])
    low, _, high = record["report"]["diagnostics"]["typical"]  # of a sample, so allow wide margins
    ranges = {"low": low, "high": high, "std": 0 * low}
    diagnostics = record["report"]["diagnostics"]
    unmeasured: Record = {
        "dependence": None,
        "neighbors": None,
        "far_targets": [],
        "contradicted": False,
    }
    report = record["report"] | {
        "ranges": ranges,
        "log_jacobian": 0.0,
        "weight": record["report"]["n_rows"],
        "fingerprint": None,
        "diagnostics": diagnostics | unmeasured | {"error": diagnostics["squared_error"]},
    }
    added = {"transform": None, "encoding": _encoding_from_1(record)}
    return record | {"schema": schema, "posterior": posterior, "report": report} | added


def _encoding_from_1(record: Record) -> Record:
    """Version 1 took numbers as they were, and text as an indicator for each level."""
    medians, encoders, at = record["report"]["diagnostics"]["typical"][1], [], 0
    for column in record["schema"]["columns"]:
        if column["kind"] == "text":
            encoders.append({"name": "indicators", "fields": {"n_levels": len(column["levels"])}})
        else:
            encoders.append({"name": "number", "fields": {"median": float(medians[at])}})
        at += len(column["levels"]) or 1
    return {"encoders": encoders, "blanks": [], "by_column": False, "effects": []}


def schema_from_1(schema: Record) -> Record:
    """Version 1 kept only the names of the target and variance, and nothing of how data was read.

    `Column` takes each fact that its record lacks as unknown.
    """
    labels, variance = schema["labels"], schema["variance"]
    target = {"name": schema["target"] or "", "kind": "text" if labels else "number"}
    return {key: schema[key] for key in ("columns", "named", "arrays", "boolean")} | {
        "targets": [target | {"levels": labels}],
        "variance": variance and {"name": variance, "kind": "number", "levels": []},
        "weight": None,
        "exposure": None,
        "real_values": [],
    }


def _checkpoint_from_1(record: Record) -> Record:
    runs = [_run_from_1(run) for run in record["state"]["runs"]]
    return record | {"state": record["state"] | {"runs": runs}}


def _run_from_1(run: Record) -> Record:
    """Version 1 kept Adam's state in the fields of L-BFGS, and did not store the likelihood.

    So each run is given Gaussian noise. `Trainer` puts the fit's own likelihood in its place.
    """
    optimiser, minibatch = run["optimiser"], "moments" in run
    if minibatch:
        x = optimiser["x"]
        last_step = optimiser["direction"] if run["iterations"] else 0 * x
        optimiser = {"x": x, "last_step": last_step, "moments": run["moments"]}
    origin = _parameters_from_1(run["coordinates"]["origin"], None)
    return run | {
        "kind": "minibatch" if minibatch else "passes",
        "vector": run["coordinates"] | {"origin": origin},
        "optimiser": optimiser,
        "float32": run["narrow"],
        "previous_posterior": run["near"] and _sparse_from_1(run["near"], None),
    }


def _sparse_from_1(posterior: Record, likelihood: Record | None) -> Record:
    sums = posterior["sums"]
    return posterior | {
        "parameters": _parameters_from_1(posterior["parameters"], likelihood),
        "sums": sums | {"d": sums.get("residual", 0.0), "n": sums.get("n", 0)},
    }


def _parameters_from_1(parameters: Record, likelihood: Record | None) -> Record:
    gaussian = {"name": "gaussian", "fields": {"noise_variance": parameters["noise_variance"]}}
    return parameters | {"likelihood": likelihood or gaussian}
