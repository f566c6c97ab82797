"""From monthly temperatures with seasons, correlated noise and gaps to a map of trends, stippled where significant."""

import numpy as np
import xarray as xr

import jaxfit as jf

rng, months, lat = np.random.default_rng(0), np.arange(360)[:, None, None], np.linspace(-88, 88, 45)
noise = np.tensordot(np.tril(0.8 ** np.abs(months - months.T)[:, 0]), rng.normal(0, 0.3, (360, 45, 90)), 1)
sst = 14 + 3 * np.sin(months * np.pi / 6) + months / 120 * np.maximum(lat[:, None], 0) / 100 + noise
sst[rng.random(sst.shape) < 0.1] = sst[:, 20:30, 10:25] = np.nan
coords = {"time": xr.date_range("1995", periods=360, freq="MS"), "lat": lat, "lon": np.arange(0, 360, 4)}
ds = xr.DataArray(sst, coords, attrs={"units": "K"}).to_dataset(name="sst")

f = jf.fit("sst ~ time + harmonics(time, 2)", jf.LeastSquares(cov="ar1"), data=ds, per="decade", min_points=120)
f.plot(term="time", stipple=True).figure.savefig("trend_map.png")
found = jf.adjust_pvalues(f.to_xarray()["coef_pvalue"].sel(term="time")) < 0.05
print(f"significant: {found[lat < 0].mean():.0%} without a trend, {found[lat > 60].mean():.0%} with a strong one")
