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

#: Under `kernel="auto"`, text has an indicator for each level, up to this many.
_MOST_AUTO_INDICATORS = 4
#: The sample holds at most this many values.
_SURVEY_VALUES = 2**22


def survey_size(schema: Schema, settings: Settings) -> int:
    """The rows that `choose_encoding` should see. 0 if `Encoding.of` is already the choice."""
    needed = _is_flexible(schema, settings) or any(map(LONGITUDE.may_be, schema.columns))
    return _SURVEY_VALUES // (len(schema.columns) + 2) if needed else 0


def choose_encoding(schema: Schema, settings: Settings, sample: Rows) -> Encoding:
    scored = Scored.of(sample, classes=settings.likelihood_class.target == "class")
    pairs = zip(schema.columns, sample.x.T, strict=True)
    encoders = tuple(_encoder(column, values, settings, scored) for column, values in pairs)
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


def _encoder(column: Column, values: np.ndarray, settings: Settings, scored: Scored) -> Encoder:
    present = values[np.isfinite(values)]
    if not len(present):
        return Ignored()
    if column.kind == "text":
        if not _is_compact(column, settings):
            return Indicators(len(column.levels))
        if len(column.levels) == 2:
            return TwoLevels(float(present.mean()))
        return LevelMeans.fit(values, scored)
    if LONGITUDE.holds(column, present):
        return Longitude.fit(present)
    return (Latitude if LATITUDE.holds(column, present) else Number)(float(np.median(present)))


def _is_flexible(schema: Schema, settings: Settings) -> bool:
    """Whether the data may decide what the inputs are. If not, they follow from the schema."""
    text = [column for column in schema.columns if column.kind == "text"]
    compact = any(settings.automatic_kernel or _is_compact(column, settings) for column in text)
    return compact or settings.missing == "impute"


def _is_compact(column: Column, settings: Settings) -> bool:
    """Whether the column is text that is not to have an indicator for each level."""
    count = len(column.levels)
    if settings.automatic_kernel:
        return count == 2 or count > _MOST_AUTO_INDICATORS
    # A fitted kernel that is passed back in gets the inputs that it was fitted to.
    known = settings.start_kernel._inputs or ()
    if count == 2:
        return [f"{column.name}={level}" in known for level in column.levels] == [False, True]
    fitted_to_means = column.name in known or f"{column.name}=mean 0" in known
    return has_many_levels(column) or (count > 2 and fitted_to_means)
