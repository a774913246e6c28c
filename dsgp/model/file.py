"""The model file. Its layout is described in docs/formats.md."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from dsgp import archive, blas, migrations
from dsgp.data import Schema
from dsgp.data.readers.file_kinds import kind_by_name
from dsgp.data.storage.location import Location
from dsgp.data.storage.staging import check_output, drafting
from dsgp.model.fitted import Model, Report
from dsgp.model.several import Several, each_target
from dsgp.model.summary import summary
from dsgp.preparation import Encoding, Trend
from dsgp.preparation.transform import transform_from_record
from dsgp.training.settings import Settings, check_missing

_KIND, _VERSION = "dsgp model", 2


def check_target(
    path: str | os.PathLike[str], overwrite: bool, inputs: Iterable[Location] = ()
) -> Path:
    """Refuse a path at which a model cannot or may not be written."""
    target = archive.local_path(path, _KIND)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    check_output(target, overwrite, inputs, folder=False)
    # A model does not know the files that it was fitted on, so it replaces none that could be one.
    named_as_data = target.is_file() and target.stat().st_size and kind_by_name(Location.of(target))
    if named_as_data and not archive.is_archive(target):
        raise ValueError(f"{target} is the data, or named like it: write the model somewhere else")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str], overwrite: bool) -> Iterator[str]:
    """A path to save a model to, which then replaces `path`. Nothing else writes it meanwhile."""
    with drafting(Location.of(check_target(path, overwrite)), overwrite, folder=False) as draft:
        yield draft.url


def save(model: Model | Several, path: str | os.PathLike[str], overwrite: bool) -> None:
    def add_members(zipped: ZipFile) -> None:
        for each in each_target(model):
            each.posterior.add_members(zipped)

    target = check_target(path, overwrite)
    archive.write(target, _KIND, _VERSION, to_record(model), add_members, overwrite=overwrite)


def load(path: str | os.PathLike[str]) -> Model | Several:
    path = archive.local_path(path, _KIND)
    return archive.read(path, _KIND, _VERSION, partial(_from_record, path))


def to_record(model: Model | Several) -> dict[str, Any]:
    common = {"settings": model.settings.to_record(), "schema": model.schema.to_json()}
    if isinstance(model, Several):
        counts = {"n_rows": model.n_rows, "n_dropped": model.n_dropped}
        return common | counts | {"models": [to_record(each) for each in model.models]}
    return common | {
        "encoding": model.encoding.to_record(),
        "trend": model.trend.to_record(),
        "transform": model.transform and model.transform.to_record(),
        "posterior": model.posterior.to_record(),
        "report": model.report.to_record(),
    }


def _from_record(path: Path, record: dict[str, Any]) -> Any:
    record = migrations.model(record)
    settings, schema = Settings.from_record(record["settings"]), Schema.from_json(record["schema"])
    if len(schema.targets) > 1:
        models = tuple(
            _from_record(path, each | {"version": _VERSION}) for each in record["models"]
        )
        return Several(settings, schema, models, record["n_rows"], record["n_dropped"])
    with blas.one_thread:
        posterior = settings.fitted_approximation.load(record["posterior"], path)
    trend, report = Trend.from_record(record["trend"]), Report.from_record(record["report"])
    encoding = Encoding.from_record(record["encoding"], schema)
    transform = transform_from_record(record["transform"])
    model = Model(settings, schema, encoding, trend, posterior, report, transform)
    # A value of the wrong type must fail now, as damage. The summary reads the diagnostics.
    check_missing(settings.missing)
    for part in (schema, encoding, trend, report):
        archive.check_types(part)
    summary(model)
    return model
