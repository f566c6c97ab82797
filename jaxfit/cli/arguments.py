"""The flags."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxfit import __version__
from jaxfit.cli import methods
from jaxfit.cli.messages import UsageError

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
EXAMPLES = """examples:
  jaxfit fit points.csv
  jaxfit fit assay.xlsx --x dose --y response --by plate --out results.csv
  jaxfit fit levels.csv --x date --y level --per year --method theil-sen --plot trend.png"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _window(text: str) -> int | str:
    return int(text) if text.lstrip("+-").isdecimal() else text


class Once(argparse.Action):
    """argparse would keep the last of a repeated flag and drop the others."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} can be given only once")
        setattr(namespace, self.dest, values)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(prog="jaxfit", description="Line fitting and linear regression in JAX.", epilog=EXAMPLES)
    parser.add_argument("--version", action="version", version=f"jaxfit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "fit a line to the columns of a file"
    _add_fit(commands.add_parser("fit", help=about, description=about, epilog=EXAMPLES, usage="%(prog)s FILE [flags]"))
    about = "fit a noisy line four ways, draw it, and time 100,000 fits"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument("--out", type=Path, default="jaxfit-demo.png", metavar="FILE", help="default: %(default)s")
    options = parser.parse_args(argv)
    if options.command == "fit":
        methods.check(options)
        if options.level is not None and not (options.json or options.out or options.plot):
            raise UsageError("--level sets the intervals of --out, --json and --plot; the summary's are at 95%")
        options.level = options.level or 0.95
    return options


def _add_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="CSV, TSV, spaced text, Parquet or xlsx; - is standard input")

    add = parser.add_argument_group("columns, by name or by position from 1").add_argument
    add("--x", "-x", nargs="+", action="extend", metavar="COL", help="one or more features: numbers or dates")
    add("--y", "-y", action=Once, metavar="COL", help="the response; a two-column file needs neither --x nor --y")
    about = "in place of --x and --y, such as 'y ~ x + C(site)'; it is run as code, and names columns exactly"
    add("--formula", action=Once, metavar="TEXT", help=about)
    add("--by", nargs="+", action="extend", metavar="COL", help="one fit per label in these columns")
    add("--sigma", action=Once, metavar="COL|NUMBER", help="absolute error bars of y")
    add("--weights", action=Once, metavar="COL", help="relative weights")

    add = parser.add_argument_group("model").add_argument
    names = f"{', '.join(methods.CLASSES)} (default: %(default)s)"
    add(
        "--method", type=methods.canonical, choices=methods.CLASSES, default="least-squares", metavar="NAME", help=names
    )
    add("--degree", type=int, default=1, metavar="N", help="fit a polynomial in x")
    add("--no-intercept", action="store_true", help="fit through the origin")
    add(
        "--window",
        type=_window,
        metavar="N|TIME",
        help="at each row, the fit of the last N rows, of a length of time such as 30D, or of all so far: expanding",
    )
    add("--min-points", type=int, metavar="N", help="a fit, group or window with fewer points fails")
    units = ("second", "minute", "hour", "day", "month", "year", "decade")
    add("--per", type=str.lower, choices=units, help="unit of the slope when x holds dates (default: day)")
    add("--key", type=int, default=0, metavar="N", help="seed of the methods that draw samples (default: 0)")

    add = parser.add_argument_group("settings of one method").add_argument
    for name, setting in methods.SETTINGS.items():
        add(methods.flag(name), help=f"{setting.method}: {setting.help}", **setting.parsing)

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print a JSON list with an object per fit")
    add("--out", type=Path, metavar="FILE", help="save a row per fit: .csv, .tsv, .json, .parquet or .xlsx")
    add("--level", type=_level, metavar="P", help="confidence level in --out, --json and --plot (default: 0.95)")
    add("--plot", type=Path, metavar="FILE", help="save a picture: .png, .svg or .pdf")

    add = parser.add_argument_group("reading, where the file leaves doubt").add_argument
    add("--sep", type=_separator, metavar="CHAR", help="the separator: a character, tab or whitespace")
    add("--decimal", type=_decimal, metavar="point|comma", help="the decimal mark")
    add("--date-format", metavar="FORMAT", help="how dates are written, such as %%d/%%m/%%Y")
    add("--first-year", type=_year, metavar="YEAR", help="the earliest year, where years have two digits")
    about = "hours east of UTC of a time zone, such as CST=-6; may be repeated"
    add("--zone", type=_zone, action="append", default=[], metavar="NAME=HOURS", help=about)
    add("--midnight", choices=("cross", "ignore"), help="whether times without a date run on into another day")
    add("--header", type=_row, metavar="ROW", help="the row that holds the column names; 0 for none")
    add("--first-row", type=_row, metavar="ROW", help="the first row of data")
    add("--last-row", type=_row, metavar="ROW", help="the last row of data")
    add("--totals", choices=("skip", "keep"), help="what to do with rows that look like totals or means")
    add(
        "--quotes",
        choices=("literal", "multiline"),
        help="quotes are plain text, or may hold lines that look like rows",
    )
    add("--na", action="append", default=[], metavar="TEXT", help="another way that gaps are written; may be repeated")
    about = "a number that is data, though it looks like a code for a gap; may be repeated"
    add("--keep-value", type=float, action="append", default=[], metavar="NUMBER", help=about)
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the first visible one with the columns)")


def _level(given: str) -> float:
    if not re.fullmatch(r"0?\.[0-9]+", given) or not 0 < float(given) < 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, such as 0.95; got {given!r}")
    return float(given)


def _separator(given: str) -> str:
    if len(separator := SEPARATORS.get(given.lower(), given)) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one character, tab or whitespace; got {given!r}")
    return separator


def _decimal(given: str) -> str:
    if (mark := {"point": ".", "comma": ","}.get(given.lower(), given)) not in (".", ","):
        raise argparse.ArgumentTypeError(f"must be point or comma; got {given!r}")
    return mark


def _year(given: str) -> int:
    if not re.fullmatch("[1-9][0-9]{3}", given):
        raise argparse.ArgumentTypeError(f"must be a year of four digits; got {given!r}")
    return int(given)


def _zone(given: str) -> tuple[str, float]:
    if not (found := re.fullmatch(r"([A-Za-z/_]+)=([-+]?1?[0-9](?:\.[0-9]+)?)", given)):
        raise argparse.ArgumentTypeError(f"must be a name and hours east of UTC, such as IST=5.5; got {given!r}")
    return found[1].upper(), float(found[2])


def _row(given: str) -> int:
    if not given.isdecimal():
        raise argparse.ArgumentTypeError(f"must be the number of a row; got {given!r}")
    return int(given)
