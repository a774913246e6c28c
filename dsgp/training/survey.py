"""The choice of an encoder for each column, from a sample of the rows as the source gives them."""

from dataclasses import replace

import numpy as np

from dsgp.data import Column, Schema
from dsgp.preparation import Encoding
from dsgp.preparation.encoders import Encoder, Ignored, Indicators, Number, TwoLevels
from dsgp.preparation.encoding import has_many_levels
from dsgp.preparation.level_means import LevelMeans, Scored
from dsgp.preparation.longitude import LATITUDE, LONGITUDE, Latitude, Longitude
from dsgp.rows import Rows
from dsgp.training.settings import Settings

#: Under `kernel="auto"`: the most indicators of all text columns, and the fewest rows for each.
_AUTO_INDICATORS, _ROWS_FOR_INDICATOR = 32, 10
#: The sample holds at most this many values.
_SURVEY_VALUES = 2**22


def survey_size(schema: Schema, settings: Settings) -> int:
    """The rows that `choose_encoding` should see. 0 if `Encoding.of` is already the choice."""
    needed = _is_flexible(schema, settings) or any(map(LONGITUDE.may_be, schema.columns))
    return _SURVEY_VALUES // (len(schema.columns) + 2) if needed else 0


def choose_encoding(schema: Schema, settings: Settings, sample: Rows) -> Encoding:
    scored = Scored.of(sample, classes=settings.likelihood_class.target == "class")
    compact = _by_levels(schema, settings, len(sample))
    encoders = tuple(
        _encoder(column, sample.x[:, i], compact[i], scored)
        for i, column in enumerate(schema.columns)
    )
    # Columns that are blank in the same rows share an indicator. `Indicators` show their own.
    groups: dict[bytes, list[int]] = {}
    for i, blank in enumerate(~np.isfinite(sample.x.T)):
        if blank.any() and not isinstance(encoders[i], Indicators | Ignored):
            groups.setdefault(np.packbits(blank).tobytes(), []).append(i)
    by_column = _is_flexible(schema, settings)
    return Encoding(schema.columns, encoders, tuple(map(tuple, groups.values())), by_column)


def with_medians(encoding: Encoding, x: np.ndarray) -> Encoding:
    """`Encoding.of`, made ready for later blanks from a sample x of the inputs that it gave."""
    encoders = tuple(
        Number(float(np.median(x[:, encoding.owners.index(i)]))) if type(each) is Number else each
        for i, each in enumerate(encoding.encoders)
    )
    return replace(encoding, encoders=encoders)


def _encoder(column: Column, values: np.ndarray, compact: bool, scored: Scored) -> Encoder:
    present = values[np.isfinite(values)]
    if not len(present):
        return Ignored()
    if column.kind == "text":
        if not compact:
            return Indicators(len(column.levels))
        if len(column.levels) == 2:
            return TwoLevels(float(present.mean()))
        return LevelMeans.fit(values, scored)
    if LONGITUDE.holds(column, present):
        return Longitude.fit(present)
    if LATITUDE.holds(column, present):
        return Latitude(float(np.median(present)))
    return Number(float(np.median(present)))


def _is_flexible(schema: Schema, settings: Settings) -> bool:
    """Whether the data may decide what the inputs are. If not, they follow from the schema."""
    has_text = any(column.kind == "text" for column in schema.columns)
    flexible = (has_text and settings.automatic_kernel) or settings.missing == "impute"
    return flexible or any(_by_levels(schema, settings, n_rows=0))


def _by_levels(schema: Schema, settings: Settings, n_rows: int) -> list[bool]:
    """For each column, whether it is text that is to have no indicators."""
    if settings.automatic_kernel:
        return _without_indicators(schema, n_rows)
    return _as_given(schema, settings)


def _without_indicators(schema: Schema, n_rows: int) -> list[bool]:
    """For each column, whether it is text that is not to have an indicator for each level.

    Indicators let levels with equal means interact differently with the other inputs, but are many.
    So they go to the columns with the fewest levels, within a budget.
    """
    counts = np.array([len(column.levels) for column in schema.columns])
    order = np.argsort(counts, kind="stable")
    spent = np.cumsum(np.where(counts == 2, 0, counts)[order])[np.argsort(order)]
    too_many = (spent > _AUTO_INDICATORS) | (counts * _ROWS_FOR_INDICATOR > n_rows)
    return ((counts == 2) | ((counts > 2) & too_many)).tolist()


def _as_given(schema: Schema, settings: Settings) -> list[bool]:
    """`_by_levels` for a given kernel. A fitted one gets the inputs that it was fitted to."""
    known = set(settings.start_kernel._inputs or ())

    def is_compact(column: Column) -> bool:
        name, levels = column.name, column.levels
        if len(levels) == 2:
            return [f"{name}={level}" in known for level in levels] == [False, True]
        fitted_to_means = name in known or f"{name}=mean 0" in known
        return has_many_levels(column) or (len(levels) > 2 and fitted_to_means)

    return list(map(is_compact, schema.columns))
