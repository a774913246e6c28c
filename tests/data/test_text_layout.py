"""Finding the table in a text file: separators, headers, legends and sizes."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsgp.data import as_source, describe, open_data
from tests.data.helpers import assert_rows, read

VALUES = np.random.default_rng(0).normal(size=(8, 3)).round(3) * [1, 100, 1]
NAMES = ["year", "mean", "y"]


def write(text, name="data.txt"):
    Path(name).write_bytes(text.encode())
    return name


def rows(separator=" ", form="{:.6g}", values=VALUES):
    return "".join(separator.join(map(form.format, row)) + "\n" for row in values)


def check(data, names=NAMES, **options):
    source = as_source(open_data(data, **options), target=False)
    assert source.schema.named == bool(names)
    assert not names or [column.name for column in source.schema.columns] == names
    np.testing.assert_allclose(read(open_data(data, **options), target=False).x, VALUES, 1e-12)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ", ", ";"])
@pytest.mark.parametrize("form", ["%.18e", "%12.4f"])
@pytest.mark.parametrize("names", [NAMES, None])
def test_what_numpy_saves(separator, form, names):
    header = separator.join(names or ())
    np.savetxt("data.txt", VALUES, form, separator, header=header, footer="made by a script")
    check("data.txt", names)


NOAA = "# USE OF THESE DATA\n#\n# They are free, and public.\n#\n"
SPACED = {
    "plain header": ("year mean y\n" + rows(), NAMES),
    "lined up": ("  year    mean       y\n" + rows("", "{:9.3f}"), NAMES),
    "tabs and spaces": ("year\t\tmean  y\n" + rows(" \t"), NAMES),
    "notes, then names": (NOAA + "# year   mean   y\n" + rows(), NAMES),
    "notes, then bare names": (NOAA + "  year   mean   y\n" + rows(), NAMES),
    "notes that are not names": (NOAA + "#   decimal  monthly\n#   date  mean\n" + rows(), None),
    "names, then units": ("#year mean y\n#yr ppm m\n" + rows(), NAMES),
    "names with commas": ("# year, mean, y\n" + rows(), NAMES),
    "a title of three words": ("Monthly mean values\n\nyear mean y\n" + rows(), NAMES),
    "a title above the comment": ("Monthly means\n\n# year mean y\n" + rows(), NAMES),
    "names, then a comment": ("year mean y\n# yr ppm m\n" + rows(), NAMES),
    "names, then details": ("# year mean y\n# Source: NOAA\n# ----\n" + rows(), NAMES),
    "quoted names": ('"year" "mean" "y"\n' + rows(), NAMES),
    "comments among the rows": (rows().replace("\n", "\n\n# next block\n", 2), None),
    "Windows": ("\ufeff " + rows().replace("\n", " \r\n"), None),
    "old Mac": (("# year mean y\n" + rows()).replace("\n", "\r"), NAMES),
    "decimal commas": ("year mean y\n" + rows().replace(".", ","), NAMES),
    "decimal commas and no header": (rows().replace(".", ","), None),
    "a legend": ("year mean y\n" + rows() + "\nSource: NOAA 2024\nDivide by 100 first.\n", NAMES),
}


@pytest.mark.parametrize("how", SPACED)
def test_cells_parted_by_spaces(how):
    text, names = SPACED[how]
    check(write(text), names)


def test_columns_without_a_header_go_by_position():
    name = write(rows())
    assert_rows(read(open_data(name, y="1")), np.loadtxt(name)[:, [0, 2]], np.loadtxt(name)[:, 1])
    schema = as_source(pd.DataFrame(VALUES, columns=NAMES), target=False).schema
    assert_rows(read(name, target=False, schema=schema), np.loadtxt(name))
    assert_rows(read(name, VALUES[:, 0]), np.loadtxt(name), VALUES[:, 0])
    with pytest.raises(ValueError, match="does not have the same columns"):
        read([name, write("1 2 3 4\n5 6 7 8\n", "wider.txt")], target=False)


@pytest.mark.parametrize("header", ["", "#a b c\n"])
@pytest.mark.parametrize("gap", ["MM", "***"])
def test_a_gap_in_the_first_row_does_not_make_it_a_header(header, gap):
    name = write(f"{header}1 {gap} 3\n4 5 6\n7 8 9\n")
    with pytest.raises(ValueError, match=r"row 0 .*na_values"):
        read(name, target=False)
    found = read(open_data(name, na_values=gap), target=False)
    assert_rows(found, [[1, np.nan, 3], [4, 5, 6], [7, 8, 9]])


def test_text_among_spaced_cells():
    found = read(write('site  y\n"São Paulo"  1\nwest 2\n'), "y")
    assert_rows(found, read(pd.DataFrame({"site": ["São Paulo", "west"]}), target=False).x, [1, 2])


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("start time\n2024-01-01 06:30\n2024-01-02 06:30\n", "time"),
        ("start date\n31 Jan 2024\n1 Feb 2024\n", "time"),
        ("site name\nNew York\nSão Paulo\n", "text"),
        ("price\n1 500\n2 500\n", "number"),
    ],
)
def test_spaces_inside_the_cells_of_one_column(text, kind):
    (column,) = describe(write(text))["columns"]
    assert (column["name"], column["kind"], column["rows"]) == (text.split("\n")[0], kind, 2)


def test_a_long_spaced_archive_loses_no_row_at_the_seams():
    values = np.arange(300_000.0).reshape(-1, 2)
    text = "".join(f"{a:10.0f} {b:10.0f}\r\n" for a, b in values.tolist())
    Path("data.txt.gz").write_bytes(gzip.compress(text.encode(), 1))
    assert_rows(read("data.txt.gz", target=False), values)
    with pytest.raises(ValueError, match=r"line 150001 .* has 1 cells, but the first row has 2"):
        read(write(text + "5\r\n6 7\r\n"), target=False)


LEGENDS = [
    "\nLegend\n*** = not measured\n",
    "Source: NOAA\n",
    "Divide by 100 to get degrees\n",
    ",,\nNotes,,\nThe mean is provisional,,\n,,\n",
    "\nKey: a, b, c\nyear,when it was measured\nmean,the monthly mean, in ppm, or so\n",
    '\n"Made in 2024, by hand"\n' + "1 = first, 2 = second\n" * 12,
    "# the end",
]


@pytest.mark.parametrize("legend", LEGENDS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_legend_under_the_table(legend, line_end):
    check(write(("year,mean,y\n" + rows(",") + legend).replace("\n", line_end)))


def test_a_legend_under_a_table_that_starts_with_text():
    for legend in ("Source: a survey,,\n", "\nAll values are provisional\n", "All values are in m"):
        found = read(write("site,a,y\nwest,1,2\nSão Paulo,,\n" + legend), "y")
        np.testing.assert_array_equal(found.y, [2, np.nan])


@pytest.mark.parametrize("above", ["", "\n"])
def test_last_rows_with_text_and_no_values_are_not_a_legend(above):
    text = f"site,kind,y\nwest,a,1\neast,b,2\n{above}Area: north,c,\nFar south,a,\n"
    np.testing.assert_array_equal(read(write(text), "y").y, [1, 2, np.nan, np.nan])


def test_rows_that_start_with_a_hash_are_not_comments():
    assert read(write("Source: a survey\n\ncolour,y\n#ff0000,1\n#00ff00,2\n"), "y").y.tolist() == [
        1,
        2,
    ]


def test_commas_in_the_text_of_spaced_cells():
    found = read(write('a site y\n1 "east, far" 2\n3 "west, near" 4\n5 "east, far" 6\n'), "y")
    assert found.y.tolist() == [2, 4, 6]


def test_a_last_cell_of_several_lines_is_not_a_legend():
    found = read(write('y,note\n1,a\n2,"b\n\nSee: the rest"\n'), "y")
    assert found.y.tolist() == [1, 2]
    found = read(write('note,y,k\na,1,b\n"c\nd e",,f\n"g\nh i",,j\n'), "y")
    np.testing.assert_array_equal(found.y, [1, np.nan, np.nan])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,y\n1,2,3\n4,5,6\n7,8", "has 2 cells"),
        ("site,a,y\nwest,2,3\neast,5,6\nSão Paulo", "has 1 cells"),
        ("a,y\n1,2\n3,4\nno data,no data\n", "'no data' is not a number"),
        ("a\n1\n2\nabout 5\n", "'about 5' is not a number"),
        ("a,y\n1,2\n3,4\n\nSecond table\n5,6\n", "has 1 cells"),
        ("a y\n1 2 3\n4 5 6\n", "has 2 names, but the rows below it have 3"),
        ("a y\n100 200 300\n400 500 600\n", "has 2 names"),
        ("site,2023,2024\nwest,1.5,2.5\neast,2.5,3.5\n", "could be names or data"),
        ("400,410,420\n0.1,0.2,0.3\n0.2,0.3,0.4\n", "could be names or data"),
        ("site 2023 2024\nwest 1 2\neast 2 3\n", "could be names or data"),
        ("1970,1971,1972\n0,4,2\n1,0,0\n", "could be names or data"),
        ("1991,1992,1994,1995,1996\n0,4,2,1,1\n1,0,0,3,1\n", "could be names or data"),
        ("0,1\n2,3\n4,5\n", "could be names or data"),
    ],
)
def test_a_broken_row_or_a_doubtful_header_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        read(write(text), target=False)


@pytest.mark.parametrize("separator", [",", " "])
def test_a_wide_table(separator):
    """Its lines are longer than the `csv` module's limit on a cell."""
    values = np.random.default_rng(0).random((3, 7000))
    header = separator.join(f"c{i}" for i in range(7000))
    np.savetxt("data.txt", values, delimiter=separator, header=header, comments="")
    assert_rows(read("data.txt", "c0"), values[:, 1:], values[:, 0])


def test_more_columns_than_the_limit():
    with pytest.raises(ValueError, match="100,001 columns, but the limit is 100,000"):
        open_data(write(rows(",", "{:.0f}", np.ones((2, 100_001)))))


@pytest.mark.parametrize("rows_above", [1, 600_000])
def test_a_cell_of_five_megabytes(rows_above):
    limit = csv.field_size_limit()
    shape = '"POLYGON (' + "1.5 2.5, " * 560_000 + ')"'
    name = write("a,shape,y\n" + "1,,2\n" * rows_above + f"3,{shape},4\n5,,6\n")
    found = read(open_data(name, x="a", y="y"))
    assert found.y.tolist() == [2] * rows_above + [4, 6]
    assert csv.field_size_limit() == limit


def test_a_row_past_the_limit_and_a_long_cell_in_a_message(monkeypatch):
    name = write("a,y\n" + "1,2\n" * 100_000 + "x" * 5_000_000 + ",4\n5,6\n")
    with pytest.raises(ValueError, match=r"row 100000 .*'x{80}\.\.\.' is not a number"):
        read(name, "y")
    monkeypatch.setattr("dsgp.data.readers.csv.table.MAX_ROW_BYTES", 2**21)
    with pytest.raises(ValueError, match="has a row of more than"):
        read(name, "y")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a\t b   c\n0.5\t 1 300\n1.5\t 2 301\n", [[0.5, 1, 300], [1.5, 2, 301]]),
        ("18.0   8   307.\t1\n15.0   6   350.\t2\n", [[18, 8, 307, 1], [15, 6, 350, 2]]),
        ("a\tnet price\n0.5\t1 300\n1.5\t2 301\n", [[0.5, 1300], [1.5, 2301]]),
    ],
)
def test_tabs_beside_spaces(text, rows):
    Path("mixed.txt").write_text(text)
    assert_rows(read("mixed.txt", target=False), rows)
