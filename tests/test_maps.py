"""The colours, units and stippling of maps."""

import matplotlib
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import jaxfit as jf

matplotlib.use("agg")
import matplotlib.pyplot as plt  # noqa: E402


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def cube(rows=4, columns=6):
    time = np.arange("2000", "2012", dtype="M8[Y]").astype("M8[s]")
    values = np.random.default_rng(0).normal(size=(12, rows, columns))
    values += np.arange(12)[:, None, None] * np.linspace(-0.6, 0.6, columns)
    values[:, 0, 0] = np.nan
    coords = {"time": time, "lat": np.arange(rows) * 0.5, "lon": np.arange(columns) * 1.0}
    return xr.DataArray(values, coords, list(coords), "sst", {"units": "K"})


def dots(ax):
    return sorted((int(lat * 2), int(lon)) for lon, lat in ax.collections[1].get_offsets())


def test_units_and_colours():
    f = jf.fit("time", cube(), per="decade")
    mesh = f.plot(cmap="PuOr", vmin=-1, vmax=3).collections[0]
    assert (mesh.cmap.name, mesh.get_clim()) == ("PuOr", (-1, 3))
    assert mesh.colorbar.ax.get_ylabel() == "sst: slope (K per decade)"
    assert f.plot(vmax=2).collections[0].get_clim() == (-2, 2)


def test_one_term():
    f = jf.fit("time", cube(), degree=2, per="year")
    mesh = f.plot(term="time^2").collections[0]
    assert_allclose(mesh.get_array().filled(np.nan), f.coef[..., 1])
    assert mesh.colorbar.ax.get_ylabel().endswith("(K per year^2)")
    assert_allclose(f[1].plot(term="time^2").lines[0].get_ydata(), f.coef[1, :, 1])


def test_stipples_what_is_significant():
    f = jf.fit("time", cube())
    for stipple, rate in ((True, 0.05), (0.001, 0.001)):
        found = np.r_[False, multipletests(f.slope_pvalue.ravel()[1:], rate, "fdr_bh")[0]].reshape(f.shape)
        assert dots(f.plot(stipple=stipple)) == list(zip(*np.nonzero(found), strict=True)) != []
    mask = f.to_xarray()["slope"] > 0
    assert (
        dots(f.plot(stipple=mask.T))
        == dots(f.plot(stipple=mask.values))
        == list(zip(*np.nonzero(mask.values), strict=True))
    )
    assert dots(f.plot(stipple=mask & False)) == []


def test_a_fine_grid_gets_fewer_dots_than_cells():
    f = jf.fit("time", cube(180, 360))
    marked = dots(f.plot(stipple=f.slope > 0))
    assert 500 < len(marked) < 5000 and all(f.slope[place] > 0 for place in marked)


def test_refuses_what_has_no_meaning():
    data = cube()
    f = jf.fit("time", data)
    mask = f.to_xarray()["slope"] > 0
    for call, message in [
        (lambda: f[0].plot(cmap="PuOr"), "Only a map.* takes cmap"),
        (lambda: f.plot("time", data, kind="line", stipple=True), "takes stipple"),
        (lambda: f.plot("time", data, kind="line", term="time"), "no meaning for kind='line'"),
        (lambda: f.plot(term="lat"), "no term 'lat'"),
        (lambda: f.plot(vmin=1, vmax=0), "below vmax"),
        (lambda: f.plot(stipple=5), "a level such as"),
        (lambda: f.plot(stipple=f.slope_pvalue), "needs booleans"),
        (lambda: f.plot(stipple=mask[::-1]), "different 'lat' coordinates"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
