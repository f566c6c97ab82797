"""A map of warming trends from a cube of monthly temperatures with gaps."""

import numpy as np
import xarray as xr

import jaxfit as jf

rng = np.random.default_rng(0)
time = np.arange("1995-01", "2025-01", dtype="datetime64[M]").astype("datetime64[s]")
lat, lon = np.linspace(-88, 88, 45), np.linspace(0, 356, 90)
true_trend = 0.015 + 0.03 * np.sin(np.radians(lat)) ** 2
values = 14 + np.arange(360)[:, None, None] / 12 * true_trend[:, None] + rng.normal(0, 0.5, (360, 45, 90))
values[rng.random(values.shape) < 0.1] = np.nan
values[:, 20:30, 10:25] = np.nan  # never observed
cube = xr.DataArray(values, {"time": time, "lat": lat, "lon": lon}, name="temperature")

trends = jf.fit(cube["time"], cube, axis="time", per="year")
print(trends)
print(trends.to_xarray()["slope"].sel(lat=[0, 88]).mean("lon").round(3).values)
trends.plot().figure.savefig("trend_map.png")
