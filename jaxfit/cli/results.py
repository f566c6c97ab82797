"""A fit as JSON and as a table."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

import jaxfit as jf
from jaxfit.cli import saving
from jaxfit.cli.messages import printable
from jaxfit.cli.reading import Table
from jaxfit.extras import require
from jaxfit.report.tables import ENDS

if TYPE_CHECKING:
    from jaxfit import Fit

TABLES = (".csv", ".tsv", ".json", ".parquet", ".xlsx")
FIELDS = (
    *("slope", "intercept", "coef", "slope_stderr", "intercept_stderr", "coef_stderr"),
    *("slope_pvalue", "intercept_pvalue", "coef_pvalue", "r2", "scale", "chi2", "n_obs", "dof"),
    *("threshold", "steps", "point", "direction"),
)
FORMULA = r"^[=+\-@\t\r]"
PLAIN_NUMBER = r"^[-+][0-9]*\.?[0-9]+$"
MOST_SHEET_ROWS = 1_048_575


def as_json(fit: "Fit", table: Table, by_window: bool, level: float) -> str:
    """A list with an object per line."""
    columns: dict[str, list] = {"row": table.rows.to_list()} if by_window else {}
    if by_window and (dates := [name for name in table.x if table.data[name].dtype in (pl.Date, pl.Datetime)]):
        columns["date"] = [date and date.isoformat() for date in table.data[dates[0]]]
    if table.labels is not None:
        one_per_row = table.labels.rows() if table.labels.width > 1 else table.labels.to_series()
        columns["label"] = list(one_per_row) if by_window else fit.labels.tolist()
    for name, values in ({name: getattr(fit, name, None) for name in FIELDS} | _intervals(fit, level)).items():
        if values is not None:
            values = np.asarray(values) if fit.shape else np.asarray(values)[None]
            columns[name] = np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
    columns["terms"] = [fit.terms] * len(columns["coef"])
    columns["status"] = [jf.Status(code).name for code in np.ravel(fit.status)]
    records = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return "[" + ",\n ".join(json.dumps(record, allow_nan=False) for record in records) + "]\n"


def _intervals(fit: "Fit", level: float) -> dict[str, Any]:
    bounds = np.asarray(fit.conf_int(level))
    parts = {"slope": bounds[..., 1, :]} if len(fit.terms) == 1 else {}
    parts |= {"intercept": bounds[..., 0, :], "coef": bounds[..., 1:, :]}
    return {f"{name}_{end}": part[..., side] for name, part in parts.items() for side, end in enumerate(ENDS)}


def save(fit: "Fit", table: Table, by_window: bool, level: float, target: Path) -> None:
    kind = target.suffix.lower()
    with saving.atomically(target) as stream:
        if kind == ".json":
            stream.write(as_json(fit, table, by_window, level).encode())
            return
        frame = fit.to_frame(level).fill_nan(None)
        if by_window:
            frame.insert_column(0, table.rows.alias("file_row" if "row" in frame.columns else "row"))
        if kind == ".parquet":
            frame.write_parquet(stream)
        elif kind == ".xlsx":
            _write_workbook(frame, stream)
        else:
            _without_formulas(frame).write_csv(stream, separator="\t" if kind == ".tsv" else ",")


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet takes a leading apostrophe as the mark of text."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(FORMULA) & ~text.str.contains(PLAIN_NUMBER)
    frame = frame.with_columns(pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text))
    return frame.rename({name: f"'{name}" for name in frame.columns if re.match(FORMULA, name)})


def _write_workbook(frame: pl.DataFrame, stream: Any) -> None:
    if frame.height > MOST_SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {frame.height:,} rows; save as .csv or .parquet")
    # A sheet has no time zones.
    frame = frame.with_columns(
        pl.col(pl.Datetime(time_zone="*")).dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    )
    openpyxl = require("openpyxl", "cli")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("fits")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, printable(value))
        text.data_type = "s"  # openpyxl would take a leading = for a formula
        return text

    for row in [frame.columns, *frame.iter_rows()]:
        sheet.append([cell(value) for value in row])
    book.save(stream)
