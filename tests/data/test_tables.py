import gc
import gzip
import tempfile
from datetime import date, datetime
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dsgp.data import Rows, as_source, convert, describe, open_data
from dsgp.preparation import Encoding
from tests.data.helpers import assert_rows, read, rows_of

RNG, N = np.random.default_rng(0), 300
FRAME = pd.DataFrame(
    {
        "when": pd.date_range("2024-01-01 06:30", periods=N, freq="7h"),
        "site": RNG.choice(["west", "São Paulo", "east, far"], N),
        "depth": RNG.normal(size=N).round(2),
        "wet": RNG.random(N) < 0.5,
        "price": RNG.uniform(100, 90_000, N).round(2),
    }
)
FRAME.loc[7, "depth"] = np.nan
NAMES = ["when", "site=São Paulo", "site=east, far", "site=west", "depth", "wet"]
X = np.c_[
    1704090600 + 7 * 3600 * np.arange(N), pd.get_dummies(FRAME.site), FRAME.depth, FRAME.wet
].astype(float)
Y = FRAME.price.to_numpy()
SCHEMA = as_source(FRAME, "price", target=True).schema


def check(data, **options):
    source = as_source(open_data(data, y="price", **options), target=True)
    assert Encoding.of(source.schema).names == NAMES
    assert_rows(rows_of(source), X, Y)
    assert_rows(read(open_data(data, **options), schema=SCHEMA), X, Y)


def csv(**settings):
    return FRAME.to_csv(**{"index": False, **settings})


def write(text, name="data.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def test_frames():
    check(FRAME)
    check(FRAME.convert_dtypes())
    check(FRAME.astype({"site": "category", "when": "datetime64[s]", "depth": object}))
    utc = FRAME.when.dt.tz_localize("UTC")
    check(FRAME.assign(when=utc))
    assert_rows(read(FRAME.assign(when=utc.dt.tz_convert("Asia/Tokyo")), "price"), X, Y)
    check(pa.table(FRAME))
    check(dd.from_pandas(FRAME, npartitions=4))
    check([FRAME[:100], FRAME[FRAME.columns[::-1]][100:]])
    check([FRAME[:100], dd.from_pandas(FRAME[100:], npartitions=2)])
    with pytest.raises(ValueError, match=r"X\[1\] does not have the same columns"):
        check([FRAME, FRAME.drop(columns="wet")])
    assert_rows(read(FRAME.drop(columns="price"), FRAME.price), X, Y)
    assert_rows(read(open_data(FRAME.set_index("when"), x=["when"], y="price")), X[:, :1], Y)


def test_a_filtered_dask_frame_with_levels_in_different_partitions():
    frame = dd.from_pandas(FRAME.sort_values("site").reset_index(drop=True), npartitions=6)
    frame = frame[frame.site != "east, far"]
    kept = frame.compute()
    rows = read(frame[["site", "depth"]], frame.price)
    assert_rows(rows, np.c_[pd.get_dummies(kept.site), kept.depth], kept.price)


def test_columns_are_matched_by_name():
    other = FRAME[FRAME.columns[::-1]].assign(note="x")
    assert_rows(read(other, target=False, schema=SCHEMA), X)
    with pytest.raises(ValueError, match=r"no column 'depth'.*Did you mean 'depths'"):
        read(other.rename(columns={"depth": "depths"}), target=False, schema=SCHEMA)
    with pytest.raises(ValueError, match="'when' held times in training"):
        read(other.assign(when=1.0), target=False, schema=SCHEMA)
    with pytest.raises(ValueError, match="appears twice"):
        read(pd.concat([FRAME, FRAME.depth], axis=1), "price")


def test_numbered_columns_have_no_names():
    source = as_source(pd.DataFrame(X), Y, target=True)
    assert not source.schema.named
    assert_rows(rows_of(source), X, Y)


def test_an_unseen_level_is_missing():
    source = as_source(FRAME[:2].assign(site=["north", "west"]), target=False, schema=SCHEMA)
    np.testing.assert_array_equal(rows_of(source).x[:, 1:4], [[np.nan] * 3, [0, 0, 1]])
    assert "column 'site', row 0" in source.locate("x", 0, 1)


@pytest.mark.parametrize(("name", "inputs"), [("when", [0]), ("site", [1, 2, 3]), ("wet", [5])])
def test_a_column_with_no_values_is_missing_whatever_its_kind(name, inputs):
    frame, expected = FRAME[:3].assign(**{name: np.nan}), X[:3].copy()
    expected[:, inputs] = np.nan
    frame.to_csv("data.csv")
    frame.to_parquet("part-0.parquet")
    convert("data.csv", "data.zarr")
    arrays = {key: frame[key].to_numpy() for key in frame}
    for data in (frame, arrays, "data.csv", "part-0.parquet", "data.zarr"):
        assert_rows(read(data, target=False, schema=SCHEMA), expected)
    FRAME.to_parquet("part-1.parquet")
    assert_rows(read("part-*.parquet", "price"), np.vstack([expected, X]))


def test_categories_that_are_numbers():
    schema = as_source(pd.DataFrame({"k": pd.Categorical([3, 1, 3])}), target=False).schema
    assert Encoding.of(schema).names == ["k=1", "k=3"]
    for data in (pd.DataFrame({"k": [1, 3]}), write("k\n1\n3.0\n")):
        assert_rows(read(data, target=False, schema=schema), np.eye(2))
    schema = as_source(pd.DataFrame({"k": pd.Categorical([True, False])}), target=False).schema
    assert_rows(read(write("k\nFalse\nTRUE\n"), target=False, schema=schema), np.eye(2))


def test_categories_that_are_intervals():
    assert_rows(read(pd.DataFrame({"k": pd.cut([9, 1], 2)}), target=False), [[0, 1], [1, 0]])


def german(text):
    return f"{text:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "plain": csv(),
    "with pandas' index": csv(index=True),
    "Windows": "\ufeff" + csv(lineterminator="\r\n"),
    "old Mac": csv(lineterminator="\r"),
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands commas": csv(float_format="{:,.2f}".format),
    "thousands points": csv(sep=";", float_format=german),
    "all quoted": csv(quoting=1),
    "R's blanks": csv(na_rep="NA"),
    "padded": csv(sep="|").replace("|", " | "),
    "NumPy's header": "# " + csv(),
    "title": "Prices,,,,\n,,,,\n" + csv(),
    "notes": "sep=,\n# made on 2024-01-01\n\n" + csv(),
    "empty lines": csv().replace("\n", "\n\n  \n", 3) + ",,,,\n,,,,\n\n",
    "last column empty": csv(lineterminator="\n").replace("\n", ",\n"),
    "day first": csv(date_format="%d/%m/%Y %H:%M"),
    "month first": csv(date_format="%m/%d/%Y %I:%M %p"),
    "dotted dates": csv(date_format="%d.%m.%Y %H:%M:%S"),
    "month names": csv(date_format="%d %b %Y %H:%M"),
    "zones": csv(date_format="%Y-%m-%dT%H:%M:%SZ"),
    "accents apart": csv().replace("ã", "a\u0303", 9),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_csv_file_however_it_was_saved(how):
    check(write(SAVED[how]))


@pytest.mark.parametrize("ending", ["csv.gz", "csv.bz2", "csv.xz", "csv.zip", "CSV"])
def test_compressed_files(ending):
    FRAME.to_csv(f"data.{ending}", index=False)
    check(f"data.{ending}")


def test_names_in_another_letter_case():
    assert_rows(read(write(csv(header=list(FRAME.columns.str.upper()))), schema=SCHEMA), X, Y)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,y\n1,2,3,4\n5,6,7,8\n", r"header .* has 3 names, but the rows below it have 4"),
        ("1,2,3\n5,6,7\n", "no column 'y'. It has '0', '1', '2'"),
        ("a,y\n1,2,3\n", "has 2 names"),
        ('y,a\n1,b\n2,"c\n3,b\n4,b\n', "quote before 'c' that is never closed"),
        ("a,y\n5%,1\n7.5%,2\n", "'5%' is not a number"),
        ("", "is empty"),
        ("a,y\n1,2\n\n3,4\noops,5\n", r"row 2 \(line 5\), column 'a': 'oops' is not a number"),
        ("a,y\n-,2\n-,4\n-,5\n1.5,1\n2.5,1\n", "'-' is not a number"),
        ("a,y\n1,low\n2,high\n", "column 'y': 'low' is not a number"),
        ("a,y\nm,kg\n1,2\n3,4\n", "'m' is not a number"),
        ("a,y\n" + "".join(f"{i} kg,1\n" for i in range(20)), "'0 kg' is not a number"),
        ("a,y\n1,2\n3,4\n5,6,7\n8,9\n", "has 3 cells, but the header has 2: '5,6,7'"),
        ("a,y\nb,1\nc,2\nTotal,3\n", "holds totals"),
        ("a;y\n1.234;1\n2;2\n", "could be 1.234 or 1234"),
        ("a,y\n01/02/2024,1\n03/02/2024,2\n", "could start with the day or the month"),
        ("a,y\n2024-01-01,1\n2024-13-01,2\n", "row 1 .* '2024-13-01' is not a time"),
        ("a,y\n24/01/31,1\n24/02/01,2\n", "date_format"),
        ("a,y\n01-31-24,1\n02-01-24,2\n", "date_format"),
        ("a,y\n31.01.24,1\n01.02.24,2\n", "date_format"),
        ("a,y\nJan-24,1\nFeb-24,2\n", "date_format"),
        ("a,y\nSão,1\n".encode("latin-1"), "not UTF-8"),
        ("°C,y\n1,2\n".encode("latin-1"), "not UTF-8"),
        ("a,y\n1,2\n3,4\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused_with_the_cause(text, words):
    with pytest.raises(ValueError, match=words):
        read(write(text), "y")


@pytest.mark.parametrize("spelling", ["1/31/1970 {}:11:00 {}", "31 January 1970 {}:11{}"])
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_a_twelve_hour_clock_from_any_first_hour(spelling, case):
    for hour in (0, 1, 11, 12, 13):
        cell = spelling.format(hour % 12 or 12, case("am" if hour < 12 else "pm"))
        assert_rows(read(write(f"t,y\n{cell},1\n"), "y"), [[30 * 86400 + hour * 3600 + 660]])


def test_dates_beside_times_and_words_that_start_like_months():
    frame = pd.DataFrame({"t": [date(1970, 1, 2), datetime(1970, 1, 2, 1)]})
    rows = read(frame.assign(site=["Market 2023", "Market 2024"]), target=False)
    assert_rows(rows, [[86400, 1, 0], [90000, 0, 1]])


def test_options_settle_what_is_ambiguous():
    name = write("t;a;y\n01/02/24;1.234;1\n")
    rows = read(open_data(name, y="y", decimal=",", date_format="%d/%m/%y"))
    assert_rows(rows, [[pd.Timestamp("2024-02-01").timestamp(), 1234]])
    in_two_steps = open_data(open_data(name, y="y", decimal=","), date_format="%d/%m/%y")
    assert_rows(read(in_two_steps), rows.x)


def test_what_turns_up_far_down_a_long_file():
    head = "t,a,y\n" + "01/02/2024,,1\n" * 200_000
    rows = read(write(head + "13/02/2024,2.5,1\n"), "y")
    assert rows.x[-1].tolist() == [rows.x[0, 0] + 12 * 86400, 2.5]
    with pytest.raises(ValueError, match=r"row 200000 .* 'many' is not a number"):
        read(write(head + "13/02/2024,,many\n"), "y")


def test_predictions_stay_in_line_with_empty_rows():
    assert_rows(read(write("a,b\n1,2\n,\n3,4\n,\n"), target=False), [[1, 2], [np.nan] * 2, [3, 4]])
    assert_rows(read(write("a\n1\n\n3\n\n"), target=False), [[1], [np.nan], [3]])
    assert as_source(write("a,b\n"), target=False).n_rows == 0


def test_a_row_of_missing_values_is_a_row():
    assert_rows(read(write("a,b\n1,2\nNA,NA\n,\n"), target=False), [[1, 2], [np.nan] * 2])
    pd.DataFrame({"a": [1, np.nan]}).to_csv("data.csv", index=False)
    assert_rows(read("data.csv", target=False), [[1], [np.nan]])
    rows = read(write("a,y\n" + "1.25,2.25\n" * 500_000 + ",\nnan,nan\n3,4\n"), "y")
    np.testing.assert_array_equal(rows.y[499_999:], [2.25, np.nan, 4])


def test_a_cut_off_archive_is_refused():
    with pytest.raises(ValueError, match=r"data.csv.gz"):
        read(write(gzip.compress(csv().encode())[:-99], "data.csv.gz"), "price")


def test_text_is_parsed_once_and_leaves_nothing_behind(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").resolve()))
    source = as_source(write(csv()), "price", target=True)
    Path("data.csv").unlink()
    assert_rows(rows_of(source), X, Y)
    del source
    gc.collect()
    assert not list(Path("scratch").iterdir())


def test_a_worker_that_cannot_see_the_scratch_file_parses_for_itself(workers, monkeypatch):
    source = as_source(write(SAVED["day first"]), "price", target=True)
    monkeypatch.setattr("dsgp.data.storage.spill.Path", lambda path: Path("on another host"))
    rows = Rows.join(workers.submit(list, source.parts([(9, 200)])[1][0]).result())
    assert_rows(Encoding.of(source.schema)(rows), X[9:200], Y[9:200])


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_folders_patterns_and_lists(kind):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    with pytest.raises(FileNotFoundError, match="holds no data files"):
        check("parts/*")
    names = [f"parts/part-{i}.{kind}" for i in range(12)]
    for i, name in enumerate(names):
        part = FRAME[25 * i : 25 * i + 25]
        getattr(part[part.columns[::-1]] if i else part, f"to_{kind}")(name, index=False)
    for data in ("parts", f"parts/*.{kind}", names):
        check(data)
    where = as_source("parts", "price", target=True).locate("y", 260)
    assert f"part-10.{kind}" in where
    assert "row 10" in where
    getattr(FRAME.drop(columns="wet"), f"to_{kind}")(names[3])
    with pytest.raises(ValueError, match=r"'wet'.*part-3|part-3.*'wet'"):
        read("parts", "price")


def test_parquet():
    FRAME.set_index(FRAME.index[::-1].to_numpy() ** 2).to_parquet("a.parquet", row_group_size=70)
    check("a.parquet")
    FRAME.astype({"when": str, "site": "category"}).to_parquet("b.parquet")
    check("b.parquet")
    FRAME.to_parquet("by_site", partition_cols=["site"])
    order = np.argsort(FRAME.site.map(lambda s: s.replace("ã", "%")).to_numpy(), kind="stable")
    assert_rows(read("by_site", schema=SCHEMA), X[order], Y[order])


def test_a_converted_table_keeps_its_names_kinds_and_levels():
    convert(open_data(write(csv()), y="price"), "with_target.zarr")
    assert as_source("with_target.zarr", target=True).schema == SCHEMA
    check("with_target.zarr")
    convert("data.csv", "without.zarr")
    check("without.zarr")
    assert_rows(
        read(open_data("without.zarr", x=["wet", "when"], y="depth")), X[:, [5, 0]], X[:, 4]
    )


def test_converted_columns_may_have_the_names_of_the_arrays():
    frame = pd.DataFrame({"X": [1.0, 2], "y": [3.0, 4], "z": [5.0, 6], "v": [7.0, 8]})
    convert(open_data(frame, y="z", y_variance="v"), "data.zarr")
    rows = read("data.zarr")
    assert_rows(rows, [[1, 3], [2, 4]], [5, 6])
    assert rows.variance.tolist() == [7, 8]


def test_describe_reports_every_column_even_one_that_cannot_be_used():
    frame = FRAME.assign(code=[f"{i} kg" if i else None for i in range(N)])
    frame.to_csv("data.csv", index=False)
    frame.to_parquet("data.parquet")
    for data in (frame, "data.csv", "data.parquet"):
        found = describe(data)
        when, site, depth, _, _, code = found["columns"]
        assert (found["rows"], when["kind"], when["min"]) == (N, "time", "2024-01-01T06:30:00Z")
        assert site["levels"] == sorted(set(FRAME.site))
        assert (depth["missing"], depth["max"]) == (1, FRAME.depth.max())
        assert code["missing"] == 1
        assert "'1 kg' is not a number" in code["problem"]
