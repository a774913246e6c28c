"""A fitted model's results for each row, written to a file or store."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from dsgp.data import ZarrOutput, check_output, write_file
from dsgp.data.schema import DURATION
from dsgp.data.select.opening import as_texts
from dsgp.data.storage.staging import target_of
from dsgp.data.write.files import FILE_ENDINGS
from dsgp.likelihoods.one_vs_rest import OneVsRest
from dsgp.model import file, predict
from dsgp.model.fitted import Model
from dsgp.model.predict import check_levels, check_thresholds
from dsgp.model.several import Several, TargetPasses, each_target
from dsgp.model.unusable import count_unusable
from dsgp.passes import Passes
from dsgp.passes.reductions import checksum
from dsgp.rows import Prepare, Rows
from dsgp.training.settings import digest


class Prediction(NamedTuple):
    """Results to write for each row."""

    #: Turns prepared rows into (rows, columns).
    job: Callable[[Rows], np.ndarray]
    #: Each column's name and CF attributes.
    columns: Mapping[str, Mapping[str, str]]
    #: The job's cost, as `Passes` counts it.
    cost: float
    #: The arguments that the results depend on, as JSON. Only a draft with the same is resumed.
    arguments: Any


def prediction(
    model: Model | Several, noisy: bool, quantiles: Any = (), exceedance: Any = ()
) -> Prediction:
    """`mean` and `std`, then columns such as `q0.95` and `p_above_30`; or one for each class."""
    if isinstance(model, Several):
        return _side_by_side(
            model, [prediction(m, noisy, quantiles, exceedance) for m in model.models]
        )
    if model.likelihood.target == "class" and (np.size(quantiles) or np.size(exceedance)):
        raise ValueError("classes have no quantiles or exceedance, but only probabilities")
    if isinstance(model.likelihood, OneVsRest):
        return _probabilities(model, model.likelihood.labels)
    levels = list(dict.fromkeys(check_levels(quantiles)))
    thresholds = list(dict.fromkeys(check_thresholds(exceedance)))
    target = model.schema.targets[0] if model.schema.targets else None
    name, standard_name = model.schema.target or "y", target and target.standard_name
    units = _units(model)
    mean = {"long_name": f"predicted mean of {name}", "ancillary_variables": "std", **units}
    of = f"a new observation of {name}" if noisy else f"{name} without its noise"
    std = {"long_name": f"standard deviation of {of}", **units}
    if standard_name:
        mean["standard_name"], std["standard_name"] = (
            standard_name,
            f"{standard_name} standard_error",
        )
    columns = {"mean": mean, "std": std}
    for q in levels:
        columns[f"q{q}"] = {"long_name": f"{q} quantile of {of}", **units}
    for value in (str(value).removesuffix(".0") for value in thresholds):
        meaning = f"probability that {of} is above {value}"
        columns[f"p_above_{value}"] = {"long_name": meaning, "units": "1"}
    job = partial(model.outputs.predict, noisy, levels=levels, thresholds=thresholds)
    return Prediction(job, columns, 2, [noisy, levels, thresholds])


def draws(model: Model | Several, count: int, seed: int, noisy: bool) -> Prediction:
    """`sample_0`, `sample_1`, ..."""
    if isinstance(model, Several):
        each = zip(model.models, model.seeds(seed), strict=True)
        return _side_by_side(model, [draws(one, count, own, noisy) for one, own in each])
    if model.likelihood.target != "number":
        raise ValueError("only a model of a number has draws, not one of classes or counts")
    job, cost = predict.draws(model, count, seed, noisy)
    of = f"{model.schema.target or 'y'} {'with' if noisy else 'without'} its noise"
    columns = {
        f"sample_{i}": {"long_name": f"draw {i} of {of}", **_units(model)} for i in range(count)
    }
    return Prediction(job, columns, cost, [noisy, count, seed])


def _units(model: Model) -> dict[str, str]:
    unit = model.schema.targets[0].unit if model.schema.targets else None
    return {"units": "s" if unit == DURATION else unit} if unit else {}


def _side_by_side(several: Several, parts: list[Prediction]) -> Prediction:
    """Each target's columns, with its name after theirs. The job takes unprepared rows."""
    columns = {}
    for name, part in zip(map(_escaped, several.names), parts, strict=True):
        for column, attributes in part.columns.items():
            link = {"ancillary_variables": f"std_{name}"} if column == "mean" else {}
            columns[f"{column}_{name}"] = {**attributes, **link}
    steps = [(m.prepare(), part.job) for m, part in zip(several.models, parts, strict=True)]
    cost = sum(part.cost for part in parts)
    return Prediction(partial(_predict_each, steps), columns, cost, parts[0].arguments)


def _predict_each(
    steps: list[tuple[Prepare, Callable[[Rows], np.ndarray]]], rows: Rows
) -> np.ndarray:
    return np.hstack([job(prepare(rows)) for prepare, job in steps])


def _probabilities(model: Model, labels: Sequence[Any]) -> Prediction:
    name = model.schema.target or "y"
    columns = {
        f"probability_{_escaped(label)}": {"long_name": f"probability that {name} is {label}"}
        for label in labels
    }
    return Prediction(model.outputs.probabilities, columns, 2 * len(labels), None)


def _escaped(label: Any) -> str:
    """With slashes written as in a URL, since the name of an array cannot have them."""
    return re.sub(r"[%/\\]", lambda found: quote(found[0], safe=""), str(label))


def write(
    model: Model | Several,
    passes: Passes | TargetPasses,
    prediction: Prediction,
    path: Any,
    *,
    keep: str | Sequence[str] | None,
    overwrite: bool,
    show: Callable[[float], None],
) -> int:
    """Write in the format that `path` ends in. Returns the number of rows that have a result.

    `show` is told the share that is done.
    """
    passes = passes.unprepared if isinstance(passes, TargetPasses) else passes
    source, target = passes.source, target_of(path)
    keep = as_texts(keep)
    is_file = target.name.lower().endswith(FILE_ENDINGS)
    check_output(target, overwrite, source.locations, folder=not is_file)  # before any pass
    n_unusable = count_unusable(passes)
    job, columns, cost, arguments = prediction

    if is_file:

        def batches() -> Iterator[np.ndarray]:
            done = 0
            for batch in passes.stream(job, len(columns), cost=cost):
                yield batch
                done += len(batch)
                show(done / max(source.n_rows, 1))

        write_file(target, columns, batches(), overwrite=overwrite, source=source, keep=keep)
    else:
        rows = passes.reduce(checksum, cost=0) % 2**64  # which also finds a bad row early
        token = digest(
            [*(file.to_record(m) | {"report": None} for m in each_target(model)), arguments, rows]
        )
        output = ZarrOutput(target, source, columns, token=token, overwrite=overwrite, keep=keep)
        left = sum(stop - start for start, stop in output.pending)
        for count in passes.write(job, len(columns), output.pending, output.write, cost=cost):
            left -= count
            show(1 - left / max(source.n_rows, 1))
        output.finish()
    return source.n_rows - n_unusable
