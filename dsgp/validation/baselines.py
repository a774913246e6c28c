"""Pipelines and other libraries' estimators, fitted and scored on rows in memory."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from dsgp.data import Column, Source
from dsgp.data.schema import ROLES
from dsgp.durations import as_times
from dsgp.estimators.base import Estimator
from dsgp.extras import require
from dsgp.likelihoods.gaussian import Normal
from dsgp.model.coverage import Coverage
from dsgp.rows import Rows


class InMemory:
    """The estimator gets a pandas frame's own columns, a frame of other named ones, or an array."""

    def __init__(self, estimator: Any, given: Any, source: Source) -> None:
        if not source.in_memory:
            raise TypeError(
                f"a {type(estimator).__name__} needs its rows in memory: load the data into a "
                "data frame first. Only dsgp's own estimators read it from disk"
            )
        self._estimator, schema = estimator, source.schema
        self._rows = Rows.join(list(source.read(0, source.n_rows)))
        self._has_target = np.isfinite(self._rows.y.reshape(source.n_rows, -1)).all(axis=1)
        self._labels, names = np.array(schema.labels), [column.name for column in schema.columns]
        self._x: Any = self._rows.x
        if hasattr(given, "iloc") and set(names) <= set(getattr(given, "columns", ())):
            self._x = given[names]
        elif schema.named or not schema.all_numbers:
            columns = map(_as_given, schema.columns, self._rows.x.T)
            self._x = require("pandas", "tables").DataFrame(dict(zip(names, columns, strict=True)))

    def score(self, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
        """Fit a clone at some positions and score it at others, less the rows with no target."""
        model = last = clone(self._estimator)
        prefix = ""
        while isinstance(last, Pipeline):
            prefix, last = f"{prefix}{last.steps[-1][0]}__", last[-1]
        x, y, fitted = self._take(train)
        model.fit(x, y, **{prefix + name: values for name, values in _roles(fitted).items()})

        x, y, rows = self._take(test)
        while isinstance(model, Pipeline):
            x, model = model[:-1].transform(x) if len(model) > 1 else x, model[-1]
        if isinstance(model, Estimator):
            found = {"n_train": model.n_rows_} | model.evaluate(x, y, **_roles(rows))
        else:
            scores = _class_scores if is_classifier(model) else _number_scores
            found = scores(model, x, rows.replace(y=y), fitted)
            found = {name: v.item() if v.size == 1 else v for name, v in found.items()}
            found = {"n_train": len(fitted), **found, "n": len(rows)}
        return found | {"n_dropped": len(test) - found["n"]}

    def _take(self, positions: np.ndarray) -> tuple[Any, np.ndarray, Rows]:
        positions = positions[self._has_target[positions]]
        rows = self._rows.take(positions)
        y = self._labels[rows.y.astype(int)] if len(self._labels) else rows.y
        return getattr(self._x, "iloc", self._x)[positions], y, rows


def _as_given(column: Column, values: np.ndarray) -> Any:
    if column.kind == "text":
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return require("pandas", "tables").Categorical.from_codes(codes, column.levels)
    return as_times(values) if column.kind == "time" else values


def _roles(rows: Rows) -> dict[str, np.ndarray]:
    """The keywords of `fit`, such as `sample_weight`, that the rows have values for."""
    arrays = rows.arrays()
    return {role: arrays[name] for role, name in ROLES.items() if name in arrays and role != "y"}


def _class_scores(model: Any, x: Any, rows: Rows, _: Rows) -> dict[str, Any]:
    found = {"accuracy": model.predict(x) == rows.y}
    if hasattr(model, "predict_proba"):
        p, is_class = model.predict_proba(x), rows.y[:, None] == model.classes_
        loss = -np.log(np.maximum(np.sum(p * is_class, axis=1), np.finfo(float).eps))
        brier = np.sum((p - is_class) ** 2, axis=1) / (2 if p.shape[1] == 2 else 1)
        found |= {"log_loss": loss, "nlpd": loss, "brier": brier}
    return {name: np.average(values, weights=rows.weight) for name, values in found.items()}


def _number_scores(model: Any, x: Any, rows: Rows, fitted: Rows) -> dict[str, Any]:
    """With the scores of a normal distribution, if the model gives a std."""
    with_std = "return_std" in signature(model.predict).parameters and rows.y.ndim == 1
    mean, std = model.predict(x, return_std=True) if with_std else (model.predict(x), None)
    y, weighted = rows.y, {"sample_weight": rows.weight, "multioutput": "raw_values"}
    r2 = metrics.r2_score(y, mean, **weighted)
    found = {
        "rmse": np.sqrt(metrics.mean_squared_error(y, mean, **weighted)),
        "mae": metrics.mean_absolute_error(y, mean, **weighted),
        "r2": r2,
        "smse": 1 - r2,
    }
    if std is None:
        return found
    normal, trivial = Normal(mean, std**2), Normal(fitted.y.mean(), fitted.y.var())
    nlpd = -normal.log_density(y)
    by_row = {"nlpd": nlpd, "msll": nlpd + trivial.log_density(y), "crps": normal.crps(y)}
    found |= {name: np.average(values, weights=rows.weight) for name, values in by_row.items()}
    return found | Coverage.of(rows, y, normal).metrics()
