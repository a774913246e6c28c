"""A model remembers how its data was read, and later data is converted to match, or refused."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp.cli import main
from dsgp.data import Schema, as_source, convert, describe, open_data, units
from dsgp.migrations import schema_from_1
from tests.data.helpers import assert_rows, read, rows_of, write_group

HOURS = np.arange(40.0)
TIMES = pd.date_range("2024-03-01", periods=40, freq="h")
Y = np.sin(HOURS / 5)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == status, result.output
    return result


def schema_of(*data):
    """As it is after a model has been saved and loaded."""
    record = json.dumps(as_source(*data, target=True).schema.to_json())
    return Schema.from_json(json.loads(record))


def table(**columns):
    return pd.DataFrame(columns).assign(t=Y)


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        (TIMES.tz_localize("Asia/Tokyo"), TIMES, "zone.*no zone. Give them a zone"),
        (TIMES, TIMES.tz_localize("Asia/Tokyo"), "no zone in training.*tz_convert"),
        (pd.to_timedelta(HOURS, "h"), HOURS, "durations in training.*plain numbers"),
        (HOURS, pd.to_timedelta(HOURS, "h"), "plain numbers in training.*durations"),
    ],
)
def test_numbers_that_would_mean_something_else_are_refused(before, now, words):
    table(a=before).to_parquet("before.parquet")
    table(a=now).to_parquet("now.parquet")
    convert(table(a=now), "now.zarr")
    for schema in (schema_of(table(a=before), "t"), schema_of("before.parquet", "t")):
        for later in (table(a=now), "now.parquet", "now.zarr"):
            with pytest.raises(ValueError, match=words):
                read(later, schema=schema)
        assert np.isnan(read(table(a=np.full(40, np.nan)), schema=schema).x).all()


def test_an_array_of_plain_numbers_is_no_duration_by_any_route():
    gp = dsgp.ExactGP(max_iter=1).fit(table(a=pd.to_timedelta(HOURS, "h")), "t")
    for later in (HOURS[:, None], [[3.0]]):
        with pytest.raises(ValueError, match="durations in training"):
            gp.predict(later)
    with pytest.raises(ValueError, match="y 't' held plain numbers in training"):
        gp.evaluate(table(a=pd.to_timedelta(HOURS, "h")), pd.to_timedelta(Y, "h").to_numpy())


def test_one_instant_in_any_zone_is_one_input():
    tokyo = TIMES.tz_localize("Asia/Tokyo")
    expected = read(table(a=tokyo), "t").x
    assert_rows(
        read(table(a=tokyo.tz_convert("UTC")), schema=schema_of(table(a=tokyo), "t")), expected
    )
    utc = schema_of(table(a=tokyo.tz_convert("UTC")), "t")
    assert_rows(read(table(a=tokyo.tz_convert(None)), schema=utc), expected)


def test_a_version_1_schema_refuses_nothing():
    record = {"named": True, "target": "t", "variance": None, "boolean": False}
    record |= {
        "arrays": [],
        "labels": [],
        "columns": [{"name": "a", "kind": "number", "levels": []}],
    }
    for column in (HOURS * 3600, pd.to_timedelta(HOURS, "h")):
        assert_rows(
            read(table(a=column), schema=Schema.from_json(schema_from_1(record))),
            np.c_[HOURS * 3600],
            Y,
        )


def series(coordinate, **attrs):
    return xr.DataArray(Y, {"a": ("a", coordinate, attrs)}, name="t")


def test_calendars():
    def dates(calendar):
        return series(xr.date_range("2024-03-01", periods=40, calendar=calendar, use_cftime=True))

    schema = schema_of(dates("noleap"))
    assert_rows(read(dates("365_day"), schema=schema), read(dates("noleap")).x)
    for later in (dates("360_day"), series(TIMES), table(a=TIMES)):
        with pytest.raises(ValueError, match=r"'noleap' calendar in training.*convert_calendar"):
            read(later, schema=schema)
    assert_rows(
        read(dates("gregorian"), schema=schema_of(series(TIMES))), read(dates("standard")).x
    )


def test_stated_units():
    hours = schema_of(series(HOURS, units="hours"))
    expected = read(series(HOURS, units="hours")).x
    for later in (series(HOURS * 60, units="min"), table(a=pd.to_timedelta(HOURS, "h"))):
        assert_allclose(read(later, schema=hours).x, expected, rtol=1e-15)
    metres = schema_of(series(HOURS, units="m"))
    for later in (series(HOURS, units="metres"), table(a=HOURS)):
        assert_rows(read(later, schema=metres), np.c_[HOURS])
    with pytest.raises(ValueError, match=r"values in 'm' in training.*values in 'km'"):
        read(series(HOURS, units="km"), schema=metres)


def test_spellings_of_a_unit():
    same = [("m/s", "m s**-1"), ("degrees_north", "degree_N"), ("degrees Celsius", "degC")]
    assert [units.ratio(*pair) for pair in [*same, ("W/m^2", "W m-2")]] == [1] * 4
    assert [units.ratio(*p) for p in [("K", "degC"), ("Pa", "hPa"), ("m", "m2")]] == [None] * 3


@pytest.mark.parametrize(
    ("first", "options", "later", "expected"),
    [
        ("01.02.1970", "--date-format %m.%d.%Y", "01.02.1970", 86400),
        ("13/02/1970", "", "01/02/1970", 31 * 86400),
        ("1.500", "--decimal ,", "2.500", 2500),
        ("1,5", "", "2,500", 2.5),
        ("***", "--na-values ***", "***", np.nan),
    ],
)
def test_later_text_is_read_as_the_training_text_was(first, options, later, expected):
    second = "01.03.1970" if "%" in options else "14/02/1970" if "/" in first else "7"
    Path("a.csv").write_text(f"a;t\n{first};1\n" + f"{second};2\n{second};4\n")
    Path("b.csv").write_text(f"a;t\n{later};1\n")
    run(f"fit a.csv --y t -o m.dsgp --max-iter 0 --missing drop {options}")
    assert_rows(read("b.csv", schema=dsgp.load("m.dsgp")._model.schema), [[expected]])


def test_predictions_use_the_variance_column_that_evaluate_does():
    frame = table(a=HOURS, var=HOURS + 1)
    frame.to_csv("a.csv", index=False)
    run("fit a.csv --y t --y-variance var -o m.dsgp --max-iter 1")
    gp = dsgp.load("m.dsgp")
    own = gp.predict(frame[["a"]], return_std=True)[1]
    expected = np.sqrt(own**2 + frame["var"])
    assert_allclose(gp.predict(frame, return_std=True)[1], expected)
    assert_allclose(gp.predict(frame, return_std=True, y_variance=0)[1], own)
    run("predict m.dsgp a.csv -o out.csv")
    assert_allclose(pd.read_csv("out.csv")["std"], expected)
    assert_array_equal(gp.predict(frame.assign(var=np.nan)), gp.predict(frame))


def every_format(frame):
    arrays = {name: frame[name].to_numpy() for name in frame}
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("a.parquet")
    write_group("a.zarr", **arrays)
    lazy = {name: da.from_array(values, 2) for name, values in arrays.items()}
    return frame, arrays, lazy, xr.Dataset.from_dataframe(frame), "a.csv", "a.parquet", "a.zarr"


def test_declared_numbers_are_missing_in_every_format_and_later_too():
    frame = pd.DataFrame({"a": np.float32([1, -999.9, -9]), "t": [-9, 2, 3]})
    for data in every_format(frame):
        declared = open_data(data, x="a", y="t", na_values=[-999.9, -9])
        assert_rows(read(declared), [[1], [np.nan], [np.nan]], [np.nan, 2, 3])
        schema = schema_of(open_data(data, x="a", y="t", na_values={"a": -9}))
        later = read(data, schema=schema)
        assert (np.isnan(later.x[:, 0]).tolist(), later.y[0]) == ([False, False, True], -9)
    assert [c["missing"] for c in describe(open_data(frame, na_values=-9))["columns"]] == [1, 1]

    convert(open_data(frame, y="t", na_values=-9), "converted.zarr")
    assert np.isnan(read(frame, schema=schema_of("converted.zarr")).y[0])
    schema = schema_of(open_data(np.c_[[1.0, 2]], na_values=-9), np.array([-9, 1]))
    assert_rows(read(np.c_[[-9.0]], target=False, schema=schema), [[np.nan]])


def test_numbers_are_levels_in_every_format_and_later_too():
    frame = pd.DataFrame({"k": [10.0, 2, np.nan, 0.1, -9], "skip": 0, "t": np.arange(5.0)})
    words = frame.assign(k=pd.Categorical(["10", "2", None, "0.1", None])).drop(columns="skip")
    for data in every_format(frame):
        declared = open_data(data, y="t", exclude="skip", categorical="k", na_values=-9)
        source = as_source(declared, target=True)
        assert [(c.name, c.levels) for c in source.schema.columns] == [("k", ("0.1", "10", "2"))]
        assert_rows(rows_of(source), read(words, "t").x)
        assert_rows(read(data, schema=source.schema), read(words, "t").x)


def test_the_command_line_names_its_own_option_for_a_target():
    table(**{"a": HOURS, "price, net": HOURS}).to_csv("a.csv", index=False)
    assert "--y is needed" in run("fit a.csv -o m.dsgp", 2).stderr
    done = CliRunner().invoke(
        main, ["convert", "a.csv", "a.zarr", "--y", "price, net", "--exclude=t"]
    )
    assert "Inputs: a\n" in done.stderr
