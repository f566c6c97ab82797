"""The commands, from arguments to output."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest
from scipy import stats

import jaxfit as jf
from jaxfit.cli import arguments, demo, main, methods, saving
from jaxfit.datasets import noisy_line

X = np.arange(1.0, 9.0)
Y = np.array([2.1, 3.9, 6.2, 7.8, 10.4, 11.7, 14.1, 16.3])
ERRORS = np.linspace(0.1, 0.8, 8)
LABELS = ["007"] * 4 + ["=1+1"] * 3 + ["7"]


@pytest.fixture
def path(tmp_path):
    days = np.datetime64("2024-01-01") + X.astype("m8[D]")
    columns = {"x": X, "y": Y, "error": ERRORS, "square": X**2, "plate": LABELS, "day": days}
    pl.DataFrame(columns).write_csv(tmp_path / "points.csv")
    return tmp_path / "points.csv"


@pytest.fixture
def fits(path, capsys):
    def fits(*flags, file=path):
        status = main(["fit", str(file), "--json", *map(str, flags)])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail)

    return fits


def test_one_line(fits):
    (fit,), expected = fits(), stats.linregress(X, Y)
    assert fit["coef"] == [fit["slope"]]
    assert (fit["n_obs"], fit["dof"], fit["status"], fit["chi2"]) == (8, 6, "OK", None)
    found = [fit[name] for name in ("slope", "intercept", "slope_stderr", "slope_pvalue", "r2")]
    assert found == pytest.approx(
        [expected.slope, expected.intercept, expected.stderr, expected.pvalue, expected.rvalue**2]
    )


def test_standard_input_and_gaps(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"t;level\n1;2,5\n2;NA\n3;6,5\n4;8,5\n")))
    assert main(["fit", "-"]) == 0
    out = capsys.readouterr().out
    assert "level = 2 t + 0.5" in out and "Skipped 1 row with gaps, of 4" in out


def test_dates(fits):
    assert fits("--x", "day", "--per", "year")[0]["slope"] == pytest.approx(365.25 * np.polyfit(X, Y, 1)[0])


def test_error_bars(fits):
    (slope, _), cov = np.polyfit(X, Y, 1, w=1 / ERRORS, cov="unscaled")
    (fit,) = fits("--sigma", "error")
    assert (fit["slope"], fit["slope_stderr"]) == pytest.approx((slope, cov[0, 0] ** 0.5))
    assert fits("--sigma", 0.5)[0]["slope_stderr"] == pytest.approx(0.5 / np.linalg.norm(X - X.mean()))


def test_several_features_through_the_origin(fits):
    root = ERRORS**0.5
    expected = np.linalg.lstsq(np.c_[X, X**2] * root[:, None], Y * root)[0]
    (fit,) = fits("--x", "x", "--x", "square", "--no-intercept", "--weights", "error")
    assert fit["coef"] == pytest.approx(expected) and fit["intercept"] == 0 and "slope" not in fit


def test_windows(fits, tmp_path):
    found = fits("--window", 3, "--out", tmp_path / "out.csv")
    assert [fit["row"] for fit in found] == pl.read_csv(tmp_path / "out.csv")["row"].to_list() == list(range(2, 10))
    assert [fit["slope"] for fit in found] == pytest.approx([None, None, *(Y[2:] - Y[:-2]) / 2])


def test_groups(fits):
    found = fits("--by", "plate")
    assert [(fit["label"], fit["status"]) for fit in found] == [("007", "OK"), ("7", "TOO_FEW_POINTS"), ("=1+1", "OK")]
    expected = [np.polyfit(X[:4], Y[:4], 1)[0], None, np.polyfit(X[4:7], Y[4:7], 1)[0]]
    assert [fit["slope"] for fit in found] == pytest.approx(expected)


def test_saved_labels_stay_text(fits, tmp_path):
    for kind in ("csv", "xlsx", "parquet", "json"):
        printed = fits("--by", "plate", "--out", tmp_path / f"out.{kind}")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["plate"] for row in rows] == ["007", "7", "'=1+1"]
    assert [row["slope"] for row in rows[:2]] == [repr(printed[0]["slope"]), ""]
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [("007", "s"), ("7", "s"), ("=1+1", "s")]
    assert pl.read_parquet(tmp_path / "out.parquet")["plate"].to_list() == ["007", "7", "=1+1"]
    assert json.loads((tmp_path / "out.json").read_text()) == printed


def test_plot_takes_names_as_text(fits, path, tmp_path):
    path.write_text(path.read_text().replace("007", r"$\oops{$"))
    fits("--by", "plate", "--plot", tmp_path / "out.svg")
    assert r"\oops{" in (tmp_path / "out.svg").read_text()


def test_deming_regression(fits):
    (xx, xy), (_, yy) = np.cov(X, Y)
    expected = (yy - 4 * xx + np.hypot(yy - 4 * xx, 4 * xy)) / (2 * xy)
    assert fits("--method", "york", "--sigma-x", 0.1, "--sigma", 0.2)[0]["slope"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "kind", "settings"),
    [
        ("Least_Squares --cov HAC --lags 2", "LeastSquares", {"cov": "hac", "lags": 2}),
        ("GradientDescent --steps 5 --no-standardize", "GradientDescent", {"steps": 5, "standardize": False}),
        ("RANSAC --threshold 2 --max-hypotheses 9", "Ransac", {"threshold": 2, "max_hypotheses": 9}),
        ("huber --k 2", "Huber", {"k": 2}),
        ("mm", "MM", {}),
        ("theilsen", "TheilSen", {}),
        ("orthogonal", "Orthogonal", {}),
    ],
)
def test_methods_by_any_spelling(flags, kind, settings):
    method = methods.build(arguments.parse(["fit", "-", "--method", *flags.split()]), {})
    assert type(method) is getattr(jf, kind)
    assert {name: getattr(method, name) for name in settings} == settings


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--threshold 0", "--threshold is a setting of --method ransac"),
        ("--method york --sigma 1", "--sigma-x"),
        ("--method descent --learning-rate 0.1", "--optimizer"),
        ("--method simplex", "least-squares"),
        ("--y x --y y", "only once"),
        ("--lags 2", "--cov hac"),
        ("--ridge 1 --cov hc3", "--cov hc3 cannot go with --ridge"),
        ("--weights error --sigma 1", "--weights"),
        ("--method theil-sen --no-intercept", "--method mm"),
        ("--method orthogonal --degree 2", "--degree"),
        ("--x x square --degree 2", "--degree"),
        ("--ridge -1", "ridge"),
        ("--degree 0", "degree"),
        ("--out nowhere/out.csv", "no folder"),
        ("--plot out.doc", ".png"),
    ],
)
def test_wrong_flags(path, capsys, flags, message):
    assert main(["fit", str(path), *flags.split()]) != 0
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1


def test_a_failed_fit_names_the_row(path, capsys):
    path.write_text("x,y\n1,2\n\n2,inf\n3,4\n")
    assert main(["fit", str(path)]) == 1
    assert "y is infinite in row 4" in capsys.readouterr().err


def test_a_failed_fit_names_a_flag_and_keeps_the_column_name(path, capsys):
    path.write_text("sigma= at point 9,y\n1,2\n1,3\n1,5\n")
    assert main(["fit", str(path)]) == 1
    err = capsys.readouterr().err
    assert "sigma= at point 9 has no spread" in err and "--method orthogonal" in err


def test_a_saved_file_has_the_usual_permissions(path):
    with saving.atomically(target := path.with_name("new.csv")):
        (draft,) = set(path.parent.iterdir()) - {path}
        assert draft.is_file()
    assert target.stat().st_mode == path.stat().st_mode


def test_a_name_is_not_a_pattern(path, capsys):
    assert main(["fit", str(path.with_name("*.csv"))]) == 1
    assert "*.csv: No such file" in capsys.readouterr().err


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_never_writes_over_the_input(path, capsys, link):
    before = path.read_bytes()
    link(path, other := path.with_name("other.csv"))
    assert main(["fit", str(path), "--out", str(other)]) == 2
    assert "overwrite the input" in capsys.readouterr().err and path.read_bytes() == before


def test_an_interrupted_save_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), saving.atomically(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("command", [[], ["fit"]])
def test_help_imports_nothing_heavy(command):
    call = [sys.executable, "-X", "importtime", "-m", "jaxfit", *command, "--help"]
    finished = subprocess.run(call, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "usage: jaxfit" in finished.stdout and "argparse" in imported and not imported & {"jax", "numpy", "polars"}


def test_demo(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "MANY", 1000)
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    table = {line[:22].strip(): line[22:].split() for line in out.splitlines()}
    for name in ("least squares", "descent, autodiff", "descent, hand gradient"):
        assert np.array(table[name][:2], float) == pytest.approx(np.polyfit(*noisy_line(), 1), abs=1e-4)
    assert float(table["RANSAC"][2]) == pytest.approx(-3, abs=0.5)
    assert (tmp_path / "jaxfit-demo.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["demo", "--out", "other.png"]) == 0
    out, err = capsys.readouterr()
    assert "RANSAC" in out and "fits per second" in out and 'pip install ".[plot]"' in err
    assert not (tmp_path / "other.png").exists()
