"""What would give a wrong number without a word is read rightly or refused, and its clean lookalikes are read."""

import datetime as dt
import itertools

import numpy as np
import openpyxl
import polars as pl
import pytest

from jaxfit.cli import arguments, reading

POINTS = [(1, 12), (2, 17), (4, 21), (7, 36)]
BODY = "1,12\n2,17\n4,21\n7,36\n"
NAMED = "a,1,12\nb,2,17\nc,4,21\nd,7,36\n"
XY = ("--x", "x", "--y", "y")


@pytest.fixture
def read(tmp_path):
    def read(content, *flags):
        path = tmp_path / "table"
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            (content.write_parquet if isinstance(content, pl.DataFrame) else content.save)(path)
        return reading.read(arguments.parse(["fit", str(path), *flags]))

    return read


def column(cells):
    return "t;y\n" + "".join(f"{cell};{index % 3}\n" for index, cell in enumerate(cells))


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def hours(table):
    return [None if time is None else time.total_seconds() / 3600 for time in table.data["t"]]


@pytest.mark.parametrize(
    ("spelling", "given"),
    [
        *itertools.product(["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%b %d, %y", "%d/%m/%y %H:%M"], [False, True]),
        ("%y%m%d", True),
        ("%d%b%y", False),
    ],
)
@pytest.mark.parametrize("years", [range(1958, 2002), range(2020, 1935, -7), [1975, 1962, 1970], [1999, 2024]])
def test_two_digit_years_stay_together(read, capsys, spelling, given, years):
    days = [dt.datetime(year, 3, 29) for year in years]
    table = read(column(f"{day:{spelling}}" for day in days), *(["--date-format", spelling] if given else []))
    assert table.data["t"].to_list() == days
    assert f"taken as {min(years)} to {max(years)}" in capsys.readouterr().err


def test_an_open_century_needs_the_first_year(read):
    years = [1930, 1960, 1990, 2020]
    text = column(f"1/15/{year % 100}" for year in years)
    with pytest.raises(ValueError, match="two-digit year.*--first-year"):
        read(text)
    assert read(text, "--first-year", "1930").data["t"].dt.year().to_list() == years
    with pytest.raises(ValueError, match="over a century"):
        read(column(f"1/15/{year % 100:02}" for year in range(1850, 2000)))


def test_the_year_may_come_first(read):
    with pytest.raises(ValueError, match="year first"):
        read(column(["24/01/13", "24/01/14", "24/01/15"]))


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["22:30", "23:30", "", "00:30"], (), [22.5, 23.5, None, 24.5]),
        (["11:00 PM", "12:00 AM", "1:00 am", "12:00 PM"], (), [23, 24, 25, 36]),
        (["01:00", "00:00", "23:00"], (), [1, 0, -1]),
        (["08:00", "20:00", "08:00", "20:00"], (), [8, 20, 32, 44]),
        (["18:00", "21:00", "10:00"], (), [18, 21, 34]),
        (["23h00", "01h00"], ("--date-format", "%Hh%M"), [23, 25]),
    ],
)
def test_midnight(read, cells, flags, expected):
    with pytest.raises(ValueError, match="--midnight cross"):
        read(column(cells), *flags)
    assert hours(read(column(cells), *flags, "--midnight", "cross")) == expected
    ignored = hours(read(column(cells), *flags, "--midnight", "ignore"))
    assert ignored == [None if time is None else time % 24 for time in expected]


def test_each_group_has_its_own_clock(read):
    assert hours(read("g,t,y\na,06:00,1\na,22:00,2\nb,06:00,1\nb,22:00,2\n", "--by", "g")) == [6, 22, 6, 22]
    crossing = "g,t,y\na,23:00,1\nb,23:30,2\na,01:00,1\nb,01:30,2\n"
    assert hours(read(crossing, "--by", "g", "--midnight", "cross")) == [23, 23.5, 25, 25.5]


def test_durations_over_a_day(read):
    assert hours(read(column(["23:00:00", "1 day, 2:00:00", "2 days 00:30:00", "0:30"]))) == [23, 26, 48.5, 0.5]
    book = workbook(["t", "y"], [dt.timedelta(hours=5), 1], [dt.timedelta(hours=30), 2], [2.25, 4])
    book.active["A4"].number_format = "h:mm"
    assert hours(read(book)) == [5, 30, 54]


@pytest.mark.parametrize("flags", [(), ("--date-format", "%Y-%m-%d %H:%M %Z")])
def test_zone_names(read, flags):
    cells = [f"2024-10-27 {time}" for time in ("02:30 CEST", "01:30 CET", "02:30 GMT+2", "06:00 IST")]
    with pytest.raises(ValueError, match="Row 5.*time zone.*--zone IST="):
        read(column(cells), *flags)
    assert set(read(column(cells), *flags, "--zone", "IST=5.5").data["t"]) == {dt.datetime(2024, 10, 27, 0, 30)}


@pytest.mark.parametrize(
    "rows",
    [
        NAMED + "Total,14,86\n",
        NAMED + "Grand total,14,86.1\n",
        NAMED + ",14,86\n",
        NAMED + ",8,86\n",
        NAMED + "Yhteensä,14,86\n",
        NAMED + "Mean,3.5,21.5\nSD,2.6,10.3\nMax,7,36\n",
        NAMED + "Median,3,19\n",
        NAMED + ",3.5,21.5\n",
        "a,1,12\nb,2,17\n,3,29\nc,4,21\nd,7,36\n,11,57\n",
        "Total,14,86\n" + NAMED,
        "a,1,12\nb,2,17\nNorth total,3,29\nc,4,21\nd,7,36\nSouth total,11,57\nGesamt,14,86\n",
        "a,1,12\nb,2,17\nAverage,1.5,14.5\nc,4,21\nd,7,36\nAverage,5.5,28.5\n",
    ],
)
def test_totals(read, rows):
    with pytest.raises(ValueError, match="--totals skip"):
        read("name,x,y\n" + rows)
    assert read("name,x,y\n" + rows, "--totals", "skip").data.rows() == POINTS
    assert read("name,x,y\n" + rows, "--totals", "keep").data.height == rows.count("\n")


def test_totals_that_no_fit_would_mix_with_the_data(read):
    assert read(f"name,x,y\n{NAMED}Total,,86\n", "--by", "name").labels.height == 4
    series = "name,x,y\n" + "".join(f"a,{x},{y}\nb,{x},5\nTotal,{x},{y + 5}\n" for x, y in POINTS)
    assert read(series, "--by", "name").data.height == 12
    assert read(series, "--totals", "skip").data.height == 8


def test_subtotals_without_names(read):
    text = "x,y\n" + BODY + "14,86\n" + BODY + "14,86\n28,172\n"
    assert read(text, "--totals", "skip").data.rows() == POINTS * 2


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,2\nb,2,4\nc,3,6\n",
        "a,0,0\nb,1,2\nc,2,4\nd,3,6\n" * 2,
        "".join(f"a,{2**i},{2 ** (i + 1) + 1}\n" for i in range(14)),
        "a,1,3\nb,1,3\nc,2,6\nd,4,12\n",
        "Poor,1,3\nAverage,2,5\nGood,3,7\nAverage,4,9\n",
        "BP,1,12\nShell,2,17\nTotal,4,21\nEni,7,36\n",
        NAMED + "Total Recall,9,40\n",
        NAMED + "Max,9,40\n",
        NAMED + ",9,40\n",
    ],
)
def test_rows_that_only_resemble_totals(read, rows):
    assert read("name,x,y\n" + rows).data.height == rows.count("\n")


@pytest.mark.parametrize("code", [-9999, -999, 999.9, 9999, -99.99, 1e20, 9.96921e36, -32768])
@pytest.mark.parametrize("kind", ["text", "xlsx", "float32"])
@pytest.mark.parametrize("name", ["x", "y", "e"])
def test_fill_codes(read, code, kind, name):
    values = {"x": [1.0, 2, 3, 5, 6, 7, 8], "y": [315.0, 317, 316, 320, 322, 321, 330], "e": [0.5] * 7}
    values[name][1:5] = [code] * 4
    frame = pl.DataFrame(values, schema=dict.fromkeys(values, pl.Float64))
    files = {"text": frame.write_csv(), "xlsx": workbook(frame.columns, *frame.rows())}
    content = files.get(kind, frame.cast(pl.Float32))
    with pytest.raises(ValueError, match=f"column '{name}'.*--na=") as caught:
        read(content, "--sigma", "e")
    skip, keep = (word for word in str(caught.value).split() if word.startswith("--"))
    assert read(content, "--sigma", "e", skip).data[name].null_count() == 4
    assert read(content, "--sigma", "e", keep).data[name].null_count() == 0


@pytest.mark.parametrize(
    "cells",
    [
        [950, 999, 870, 910],
        [61, 64, 63, 99],
        [1, 10, 100, 999],
        [0, 33, 99, 99],
        [120, -99, 300, 250],
        [-99, -80, -70],
        [9.99, 19.99, 49.99, 99.99],
        [1e17, 1e18, 1e19, 1e20],
        [1, 2, 3, 5000],
    ],
)
def test_values_that_only_resemble_fill_codes(read, cells):
    assert read(column(cells), "--decimal", "point").data["t"].to_list() == cells


@pytest.mark.parametrize("cells", [[1000, 2000, -999, 5000], [1013, 1011, 99.99, 1015], [0, 350, -99, 120, -99]])
def test_fill_codes_that_are_smaller_than_the_values(read, cells):
    with pytest.raises(ValueError, match="Row 4.*--na="):
        read(column(cells))


def test_the_separator_is_found_beside_dates_of_any_format(read):
    text = "t,y\nMon Jan 15 10:00:00 EST 2024,1\nMon Jul 15 10:00:00 EDT 2024,2\n"
    assert read(text, "--date-format", "%a %b %d %H:%M:%S %Z %Y").data["t"].dt.hour().to_list() == [15, 14]
    with pytest.raises(ValueError, match="time zone but no date"):
        read("t,y\n10:00 EST,1\n11:00 EDT,2\n")


def test_quotes(read):
    with pytest.raises(ValueError, match="Row 2 opens a quote"):
        read('x,y,note\n1,12,"a\n2,,b"\n4,21,c\n')
    stray = 'x,y,note\n1,12,"6 in\n2,17,"\n4,21,\n7,36,5" pipe\n'
    with pytest.raises(ValueError, match="Row 2 opens a quote.*--quotes literal"):
        read(stray)
    assert read(stray, "--quotes", "literal").data.rows() == POINTS
    assert read(stray, "--quotes", "multiline").data.height == 3
    notes = 'x,note,y\n1,"two\n# lines",12\n2,"read 3, 4,\nthen 5",17\n4,,21\n7,"a\n\nb",36\n'
    assert read(notes, *XY).data.rows() == POINTS


@pytest.mark.parametrize("mark", ["#", "# ", "% ", "%% "])
@pytest.mark.parametrize("remark", ["paused, restarted; twice", 'a 5" pipe,"bent', "1, 2, 3 | 4", "x, y", "9 99"])
@pytest.mark.parametrize("separator", ",; \t")
def test_comments(read, mark, remark, separator):
    lines = ["x,y", *BODY.splitlines()]
    text = "".join(f"{mark}{remark}\n{line.replace(',', separator)}\n" for line in lines) + mark + remark
    assert read(text).data.rows() == read(text, *XY).data.rows() == POINTS


def test_labels_that_start_like_comments(read):
    table = read("g,x,y\n#1,1,12\n# a pause, long, dull\n% fat,2,17\n#DIV/0!,4,21\n#ff0,7,36\n", "--by", "g")
    assert table.data.rows() == POINTS and table.labels["g"].to_list() == ["#1", "% fat", "#DIV/0!", "#ff0"]


@pytest.mark.parametrize(
    "footer",
    [
        "Source: NOAA, 2020, table 3",
        "n = 4",
        "\n1 Provisional figures\nEnd",
        "Total,86",
        "(4 rows)",
        "Made by lab 3, 2024",
        "n,4",
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_footers(read, capsys, footer, separator):
    assert read(f"x,y\n{BODY}{footer}\n".replace(",", separator)).data.rows() == POINTS
    assert "note: Skipped" in capsys.readouterr().err


@pytest.mark.parametrize("last", ["8,4o", "B,40", "8o,4o", "8 40", "8;40", "#REF!,#REF!"])
def test_a_typo_in_the_last_row_is_no_footer(read, last):
    with pytest.raises(ValueError, match="Row 6.*--last-row"):
        read(f"x,y\n{BODY}{last}\n")
    assert read(f"x,y\n{BODY}{last}\n", "--last-row", "5").data.rows() == POINTS


def test_last_rows_with_gaps_are_no_footer(read, capsys):
    assert read("id,x,y\n1,1,2\n2,2,5\n3,,\nd,NA,NA\n", *XY).data.height == 4
    assert not capsys.readouterr().err


@pytest.mark.parametrize("title", ["", "Harvest,by farm\n", "Harvest,by farm,\n\nUpdated,2024-01-31\n"])
def test_a_header_of_years(read, title):
    assert read(f"{title}farm,2000,2010\n{NAMED}", "--x", "2000", "--y", "3").data.rows() == POINTS
    assert read("1990,2010\n1991,2015\n").data.height == read("a,b\n1990,2010\n1,2\n").data.height == 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5%", "-2.5 %", "0"], [5, -2.5, 0]),
        (["$1,200.50", "-$3", "($4.00)", "$-5", "6"], [1200.5, -3, -4, -5, 6]),
        (["1.200,50 €", "3,00\u00a0€"], [1200.5, 3]),
    ],
)
def test_signs(read, cells, expected):
    assert read(column(cells)).data["t"].to_list() == expected


@pytest.mark.parametrize("cells", [["5%", "0.05"], ["$5", "€5"], ["US$5", "A$5"]])
def test_mixed_units(read, cells):
    with pytest.raises(ValueError, match="Row 3.*one unit"):
        read(column(cells))


def test_a_workbook_with_merged_labels_behind_a_hidden_sheet(read):
    book = workbook(["Title"], ["g", "x", "y", "unused"], *(["a", *point, "=B3"] for point in POINTS))
    book.active["A5"] = "b"
    for cells in ("A1:C1", "A3:A4", "A5:A6"):
        book.active.merge_cells(cells)
    hidden = book.create_sheet("old", 0)
    hidden.sheet_state = "hidden"
    for row in [["g", "x", "y"], ["z", 1, 1], ["z", 2, 5]]:
        hidden.append(row)
    table = read(book, *XY, "--by", "g")
    assert table.data.rows() == POINTS and table.labels["g"].to_list() == list("aabb")
    assert read(book, "--sheet", "old").data.height == 2


@pytest.mark.parametrize("flags", [("--y", "f"), ("--y", "y", "--by", "f")])
def test_formulas_without_results(read, flags):
    with pytest.raises(ValueError, match="Row 2, column 'f'.*never computed"):
        read(workbook(["x", "y", "f"], [1, 2, "=B2"], [2, 5, "=B3"]), "--x", "x", *flags)


def test_a_workbook_tells_numbers_from_text(read):
    table = read(workbook(["g", "x", "y"], [1.255, 1.255, "1.255"], [1.255, 2.125, "1.217,75"]), "--by", "g")
    assert table.data.rows() == [(1.255, 1255), (2.125, 1217.75)] and set(table.labels["g"]) == {"1.255"}


def test_cells_shown_as_percentages(read):
    book = workbook(["x", "y"], [1, 0.05], [2, 0.07])
    book.active["B2"].number_format = "0.0%"
    with pytest.warns(UserWarning, match="5% is 0.05"):
        assert read(book).data["y"].to_list() == [0.05, 0.07]


@pytest.mark.parametrize(
    "content", ["x,y,r\n1,2,\n2,5,\n", pl.DataFrame({"x": [1, 2], "y": [2, 5], "r": [np.nan] * 2})], ids=["text", "NaN"]
)
def test_an_empty_correlation_column(read, content):
    with pytest.raises(ValueError, match="'r' is empty"):
        read(content, "--method", "york", "--sigma", "1", "--sigma-x", "1", "--correlation", "r")


def test_a_total_of_any_name_may_come_first(read):
    assert read("name,x,y\nWorld,14,86\n" + NAMED, "--totals", "skip").data.rows() == POINTS


def test_standards_whose_concentrations_add_up_are_data(read):
    assert read("x,y\n1,0.101\n2,0.198\n3,0.304\n4,0.399\n10,1.001\n").data.height == 5


def test_a_comment_after_the_last_column(read):
    assert read("x y\n" + BODY.replace(",", " ").replace("17", "17 # again, at 20 C")).data.rows() == POINTS
