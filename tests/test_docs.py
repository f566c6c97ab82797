"""Every example, every Python block of the docs, and every docstring runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib
import pytest

import jaxfit

matplotlib.use("Agg")
ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]
pytestmark = pytest.mark.xdist_group("docs")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    """A comment that starts with `->` after a print is what it must print."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
        printed = capsys.readouterr().out.splitlines()
        for line in re.findall(r"# -> (.*)", block):
            assert line in printed


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("trend_map", "significant: 2% without a trend, 100% with"),
        ("groups", "D   4.0"),
        ("calibration", "unknown: 5.16"),
        ("laser_scan", "4 walls"),
        ("tune_rate", "excess loss 1.0e-04"),
        ("learn_weights", "learned weights: 0.0"),
    ],
)
def test_example(name, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert expected in capsys.readouterr().out


def test_docstrings():
    names = [
        module.name for module in pkgutil.walk_packages(jaxfit.__path__, "jaxfit.") if "__main__" not in module.name
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 10 and not any(result.failed for result in results)
