"""The model file. Its layout is described in docs/formats.md."""

import os
from pathlib import Path
from typing import Any

from dsgp import archive, blas, migrations
from dsgp.data import Schema
from dsgp.model.fitted import Model, Report
from dsgp.preparation import Encoding, Trend
from dsgp.training.settings import Settings

_KIND, _VERSION = "dsgp model", 2


def check_target(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse a path at which a model cannot or may not be written."""
    if "://" in str(path):
        raise ValueError("a model is saved to a local path: save it, then copy it to the URL")
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder: name a file for the model")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists: replace it with overwrite=True (--overwrite)")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {target}: its folder is not writable")
    return target


def save(model: Model, path: str | os.PathLike[str], overwrite: bool) -> None:
    archive.write(check_target(path, overwrite), _KIND, _VERSION, to_record(model))


def load(path: str | os.PathLike[str]) -> Model:
    return archive.read(Path(path).expanduser(), _KIND, _VERSION, _from_record)


def to_record(model: Model) -> dict[str, Any]:
    return {
        "settings": model.settings.to_record(),
        "schema": model.schema.to_json(),
        "trend": model.trend.to_record(),
        "posterior": model.posterior.to_record(),
        "report": model.report.to_record(),
    }


def _from_record(record: dict[str, Any]) -> Model:
    record = migrations.model(record)
    settings, schema = Settings.from_record(record["settings"]), Schema.from_json(record["schema"])
    with blas.one_thread:
        posterior = settings.approximation.load(record["posterior"])
    trend, report = Trend.from_record(record["trend"]), Report.from_record(record["report"])
    return Model(settings, schema, Encoding.of(schema), trend, posterior, report)
