"""Files as people save them give the clean file's columns, or a message that names the cause."""

import datetime as dt

import openpyxl
import polars as pl
import pytest

from jaxfit.cli import arguments, main
from jaxfit.cli.reading import read as read_table

POINTS = [(1.5, 2100.25), (2.0, -3.5), (4.25, 7.0)]
CLEAN = "dose,response\n1.5,2100.25\n2,-3.5\n4.25,7\n"
SEMICOLONS = "dose;response\n1,5;2100,25\n2;-3,5\n4,25;7\n"
BODY = CLEAN.partition("\n")[2]
NAMES = ("--x", "dose", "--y", "response")
LONG = "x,y,note\n" + "".join(f"{i}.5,{2 * i},a\n" for i in range(1500))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "points [1].csv"


@pytest.fixture
def read(path):
    def read(content, *flags):
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(arguments.parse(["fit", str(path), *flags]))

    return read


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", "\n  "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "savetxt": "# " + CLEAN.replace(",", " ") + "# the end\n",
    "decimal commas": SEMICOLONS,
    "decimal commas between spaces": SEMICOLONS.replace(";", " "),
    "thousands points": SEMICOLONS.replace("2100", "2.100"),
    "thousands spaces": SEMICOLONS.replace("2100", "2\u00a0100"),
    "thousands commas": CLEAN.replace("2100.25", '"2,100.25"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "accountant's minus": CLEAN.replace("-3.5", "(3.5)"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "title": "Assay 12, repeated;\n;\nExported;2024-01-31\n" + SEMICOLONS,
    "letter case": " DOSE ,Response\n" + BODY,
    "units": "dose,response\n(mg),[mV]\n" + BODY,
    "empty rows": CLEAN.replace("\n2,", "\n\n,\n  \n2,") + ",\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": ",dose,response\n0,1.5,2100.25\n1,2,-3.5\n2,4.25,7\n",
    "remarks": "dose,note,response\n1.5,ok,2100.25\n2,,-3.5\n4.25,redo 2,7\n",
}


@pytest.mark.parametrize("flags", [(), NAMES], ids=["no flags", "named"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file(read, form, flags):
    assert read(FORMS[form], *flags).data.rows() == POINTS


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (BODY, (), POINTS),
        ("A title\n" + BODY, (), POINTS),
        (BODY, ("--x", "2", "--y", "1"), [point[::-1] for point in POINTS]),
        ("a, b, c, d\n1.250, 2.125,,\n2.250, 3.125,,\n", ("--x", "a", "--y", "b"), [(1.25, 2.125), (2.25, 3.125)]),
        ("y,x\n1,2\n", (), [(2, 1)]),
        ("1,NA\n2,3\n", (), [(1, None), (2, 3)]),
        (
            "a,b\n1,2\n#N/A,nan\n3,-999.0\n4,?\n",
            ("--na=-999", "--na", "?"),
            [(1, 2), (None, None), (3, None), (4, None)],
        ),
        ("a;b\n1,234;5\n", ("--decimal", "comma"), [(1.234, 5)]),
        ("a;b\n1,234;5\n", ("--decimal", "point"), [(1234, 5)]),
        ("a;b\n1,234;5,5\n", (), [(1.234, 5.5)]),
        ("a\tb\n1.234\t5\n", (), [(1.234, 5)]),
        ("a,b\n1700000000000000001,5\n", (), [(1700000000000000001, 5)]),
        ("2020,2021\n1,2\n", ("--header", "1", "--x", "2021"), [(2, 1)]),
        ("dose,response\nmg,mV\n" + BODY, (*NAMES, "--first-row", "3"), POINTS),
        ("a,b,c\n1,2,3\n", ("--x", "c,a", "--y", "b"), [(3, 1, 2)]),
        ("a,b\nTrue,1\nFALSE,2\n,3\n", (), [(1, 1), (0, 2), (None, 3)]),
        (CLEAN.encode("utf-16"), ("--encoding", "utf-16"), POINTS),
    ],
)
def test_flags_and_special_cells(read, content, flags, expected):
    assert read(content, *flags).data.rows() == expected


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", '"%B %d, %Y"', "%d-%b-%y"]
)
def test_dates(read, spelling):
    days = [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 29)]
    assert read("day,y\n" + "".join(f"{day:{spelling}},1\n" for day in days)).data["day"].to_list() == days


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (
            ["2024-02-01T14:30:00+02:00", "2024-02-01 12:30", "2024-02-01T12:30:00.0Z"],
            (),
            dt.datetime(2024, 2, 1, 12, 30),
        ),
        (["2/13/2024 1:05 PM", "2/13/2024 13:05:00"], (), dt.datetime(2024, 2, 13, 13, 5)),
        (["2024-02-01 12:30:05 UTC", "2024-02-01 07:30:05.000 EST"], (), dt.datetime(2024, 2, 1, 12, 30, 5)),
        (["01/02/2024"], ("--date-format", "%m/%d/%Y"), dt.datetime(2024, 1, 2)),
        (["20240201"], ("--date-format", "%Y%m%d"), dt.datetime(2024, 2, 1)),
        (["25:01:30"], (), dt.timedelta(hours=25, seconds=90)),
    ],
)
def test_times(read, cells, flags, expected):
    assert set(read("t,y\n" + "".join(f"{cell},1\n" for cell in cells), *flags).data["t"]) == {expected}


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,b\n1,2\n\n3,oops\n", (), "Row 4, column 'b': 'oops' is not a number"),
        ("a,b\nabout 1,2\n3,4\n", (), "Row 2, column 'a': 'about 1'"),
        ("a,b\n1,2\n3,10²\n", (), "'10²' is not a number"),
        ("a,b\n1,2\n#DIV/0!,\n", (), "Row 3, column 'a'"),
        ('a,b\n"1,234",5\n', (), "--decimal point or --decimal comma"),
        ("a;b\n1.234;5\n", (), "--decimal point or --decimal comma"),
        ("a\tb\n1.234\t5\n3,5\t6\n", (), "--decimal point or --decimal comma"),
        ("a;b\n1,5;5\n2.5;6\n3,5;7\n", (), "Row 3, column 'a': '2.5' is not a number with a decimal comma"),
        ("a,b\n01/02/2024,5\n", (), "--date-format"),
        ("a,b\n2024-02-28,5\n2024-02-30,6\n", (), "Row 3, column 'a': '2024-02-30' is not a date"),
        ("a,b\n1,2\n3,4,5\n", (), "Row 3 has 3 cells"),
        ("a b c\n1 2 3\n4 5\n", ("--x", "a", "--y", "b"), "Row 3 has 2 cells"),
        ('a,b,c\n1,2,"open\n3,4,x\n', (), "Row 2 opens a quote"),
        ("a,b,c\n1,2,3\n", (), "--x and --y. The columns are 'a', 'b', 'c'"),
        ("a,b,c\n5 mg,2,3\n", (), "--x and --y"),
        ("a,a,b\n1,2,3\n", ("--x", "a", "--y", "b"), "position instead: 1 or 2"),
        (CLEAN, ("--y", "responce"), "Did you mean 'response'?"),
        (CLEAN, ("--per", "day"), "--per is for dates"),
        (CLEAN, ("--sheet", "one"), "--sheet has no meaning"),
        ("Größe,b\n1,2\n".encode("cp1252"), (), "--encoding"),
        ("a,b\n", (), "no rows of data"),
        ("", (), "no rows of data"),
        (b"PAR1 cut short", (), "Parquet file cannot be read"),
        (b"PK\x03\x04 cut short", (), "not a readable .xlsx"),
    ],
)
def test_one_line_names_the_cause(path, capsys, content, flags, message):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert main(["fit", str(path), "--json", *flags]) != 0
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1


def test_labels_stay_as_written(read, capsys):
    table = read("g,x,y\n007,1,2\n7,1,2\nNA,1,2\n e\u0301 ,1,2\n,1,2\nna,1,2\n", "--by", "g")
    assert table.labels["g"].to_list() == ["007", "7", "NA", "é", None, "na"]
    assert "both 'NA' and 'na'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ending", "last"),
    [("", (1499.5, 2998)), ("\n,,\n1,NA,a\n", (1, None)), ('1, 2 , "a,b"\n', (1, 2)), ("# end\n", (1499.5, 2998))],
)
def test_long_files_read_as_short_ones_do(read, ending, last):
    rows = read("Title\n\n" + LONG + ending).data.rows()
    assert rows[:1500] == [(i + 0.5, 2 * i) for i in range(1500)]
    assert rows[-1] == last and len(rows) == 1500 + (last[0] == 1)


@pytest.mark.parametrize(
    ("ending", "message"), [("\n1,oops,a\n", "Row 1503, column 'y'"), ("1,5,2,a\n", "Row 1502 has 4 cells")]
)
def test_errors_deep_in_a_long_file(read, ending, message):
    with pytest.raises(ValueError, match=message):
        read(LONG + ending)


def test_parquet(read, path):
    days = [dt.date(2024, 1, 1), dt.date(2024, 1, 3)]
    pl.DataFrame({"Day": days, "level": [1.5, None], "site": [7, 8]}).write_parquet(path)
    table = read(None, "--x", "day", "--by", "site")
    assert table.data.rows() == [(days[0], 1.5), (days[1], None)]
    assert table.labels["site"].to_list() == ["7", "8"]


def test_workbook(read, path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    days = [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 3, 6)]
    for row in [["Title"], [], ["day", "level"], [days[0], 1.234], [days[1], "2,5"]]:
        sheet.append(row)
    book.save(path)
    assert read(None).data.rows() == [(days[0], 1.234), (days[1], 2.5)]
    sheet["B5"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(ValueError, match="Row 5, column 'level': '#DIV/0!'"):
        read(None, "--sheet", "data")
