"""The model file. Its layout is described in docs/formats.md."""

import os
from pathlib import Path
from typing import Any

from dsgp import archive, blas
from dsgp.data import Schema
from dsgp.maths.exact import ExactPosterior
from dsgp.maths.likelihoods import LIKELIHOODS
from dsgp.maths.posterior import SparsePosterior
from dsgp.maths.trend import Trend
from dsgp.model.fitted import Model, Report
from dsgp.model.settings import Settings

_KIND, _VERSION = "dsgp model", 1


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
    posterior: Any = model.posterior
    return {
        "settings": model.settings.to_record(),
        "schema": model.schema.to_json(),
        "trend": vars(model.trend),
        "likelihood": vars(model.likelihood),
        "posterior": posterior.to_record(),
        "report": vars(model.report),
    }


def _from_record(record: dict[str, Any]) -> Model:
    settings = Settings.from_record(record["settings"])
    kind = ExactPosterior if settings.method == "exact" else SparsePosterior
    with blas.one_thread:
        posterior = kind.from_record(record["posterior"])
    return Model(
        settings,
        Schema.from_json(record["schema"]),
        Trend(**record["trend"]),
        LIKELIHOODS[settings.likelihood](**record["likelihood"]),
        posterior,
        Report(**record["report"]),
    )
