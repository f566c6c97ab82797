"""Every container, of every dtype, with and without gaps, gives the values and the labels that it holds."""

import datetime
import itertools
from decimal import Decimal

import dask.array
import jax.numpy as jnp
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxfit as jf

pytestmark = [
    pytest.mark.xdist_group("inputs"),
    pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:numpy.ma"),  # its default fill value, in float16
]
STEPS = [0, 1, 3, 7, 2, 9, 4, 6]
GAP = 3
OTHER = np.array([1.0, 2, 8, -50, 4, 20, 7, 15])
DAY = datetime.datetime(2024, 1, 1)

# The value for a step, and its types in NumPy, Arrow and Polars. One step more is one unit more.
DTYPES = {
    "int8": (int, "i1", pa.int8(), pl.Int8),
    "wide int64": (lambda i: 2**62 + i, "i8", pa.int64(), pl.Int64),
    "wide uint64": (lambda i: 2**63 + i, "u8", pa.uint64(), pl.UInt64),
    "int128": (int, None, None, pl.Int128),
    "wide int128": (lambda i: 2**70 + i, object, None, pl.Int128),
    "bfloat16": (float, jnp.bfloat16, None, None),
    "float16": (float, "f2", pa.float16(), None),
    "float64": (lambda i: i + 0.5, "f8", pa.float64(), pl.Float64),
    "decimal": (lambda i: i + Decimal("0.1"), object, pa.decimal128(9, 1), pl.Decimal(9, 1)),
    "long decimal": (lambda i: Decimal(10**20 + i), object, pa.decimal128(38), pl.Decimal(38, 0)),
    "date": (lambda i: DAY.date() + datetime.timedelta(i), "M8[D]", pa.date32(), pl.Date),
    "instant": (lambda i: DAY + datetime.timedelta(i), "M8[ns]", pa.timestamp("ns"), pl.Datetime("ns")),
    "zoned": (
        lambda i: DAY.replace(tzinfo=datetime.UTC) + datetime.timedelta(i),
        object,
        pa.timestamp("us", "Asia/Tokyo"),
        pl.Datetime("us", "Asia/Tokyo"),
    ),
    "duration": (datetime.timedelta, "m8[ms]", pa.duration("ms"), pl.Duration("ms")),
    "text": (str, "U1", pa.string(), pl.String),
    "text view": (str, None, pa.string_view(), pl.Categorical),
}


def masked(items, dtype):
    """What lies under the mask looks like data."""
    return np.ma.array(np.array([items[0] if i is None else i for i in items], dtype), mask=[i is None for i in items])


def in_dask(items, dtype):
    return None if dtype == jnp.bfloat16 else dask.array.from_array(masked(items, dtype), chunks=3)


def in_xarray(items, dtype):
    """xarray itself turns masked integers into floats."""
    return None if dtype in ("i8", "u8", jnp.bfloat16) else xr.DataArray(in_dask(items, dtype), dims="t")


def in_netcdf(items, dtype):
    if np.dtype(dtype).char not in "bdlLqQ":
        return None
    file = netCDF4.Dataset(f"{next(_numbers)}.nc", "w", diskless=True)
    file.createDimension("t", len(items))
    variable = file.createVariable("v", dtype, "t", fill_value=99)
    variable[:] = masked(items, dtype)
    return variable


def dictionary(items, dtype, nulls):
    if dtype == pa.string_view():
        plain = dictionary(items, pa.string(), nulls)
        return pa.DictionaryArray.from_arrays(plain.indices, plain.dictionary.cast(dtype))
    return None if dtype == pa.float16() else pa.array(items, dtype).dictionary_encode(nulls)


_numbers = itertools.count()
NUMPY, ARROW, POLARS = 1, 2, 3
CONTAINERS = {
    "list": (NUMPY, lambda items, _: items),
    "objects": (NUMPY, lambda items, _: np.array(items, object)),
    "masked": (NUMPY, masked),
    "dask": (NUMPY, in_dask),
    "xarray on dask": (NUMPY, in_xarray),
    "netcdf": (NUMPY, in_netcdf),
    "pandas objects": (NUMPY, lambda items, _: pd.Series(items, dtype=object)),
    "pandas nullable": (NUMPY, lambda items, dtype: None if dtype is object else pd.array(items)),
    "pandas on arrow": (ARROW, lambda items, dtype: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(items, dtype)))),
    "arrow": (ARROW, pa.array),
    "arrow chunks": (ARROW, lambda items, dtype: pa.chunked_array([items[:2], [], items[2:]], dtype)),
    "arrow dictionary": (ARROW, lambda *given: dictionary(*given, "mask")),
    "arrow dictionary with a null": (ARROW, lambda *given: dictionary(*given, "encode")),
    "arrow runs": (ARROW, lambda items, t: None if t == pa.string_view() else pc.run_end_encode(pa.array(items, t))),
    "polars": (POLARS, lambda items, dtype: pl.Series(items, dtype=dtype)),
}


def cases(container, steps):
    """The container's name for each dtype that it can hold, the column, and which of its entries are present."""
    library, build = CONTAINERS[container]
    for (name, types), has_gap in itertools.product(DTYPES.items(), (False, True)):
        items = [None if has_gap and i == GAP else types[0](step) for i, step in enumerate(steps)]
        if types[library] is not None and (column := build(items, types[library])) is not None:
            yield name, column, np.array([item is not None for item in items])


@pytest.mark.parametrize("container", CONTAINERS)
def test_values(container):
    for name, column, present in cases(container, STEPS):
        if name.startswith("text"):
            with pytest.raises(TypeError, match="real numbers"):
                jf.fit(OTHER, column)
            continue
        steps, other = np.array(STEPS)[present], OTHER[present]
        f = jf.fit(OTHER, column)
        assert_allclose([f.slope, f.n_obs], [np.polyfit(other, steps, 1)[0], len(steps)], 1e-12, err_msg=name)
        if "dictionary" in container and "int" in name:
            with pytest.raises(TypeError, match="categories"):
                jf.fit(column, OTHER)
        else:
            assert_allclose(jf.fit(column, OTHER).slope, np.polyfit(steps, other, 1)[0], 1e-12, err_msg=name)


@pytest.mark.parametrize("container", CONTAINERS)
def test_labels(container):
    codes = np.array([1, 0] * 4)
    for name, column, present in cases(container, codes.tolist()):
        expected = [np.polyfit(np.array(STEPS)[rows], OTHER[rows], 1)[0] for rows in (codes == [[0], [1]]) & present]
        f = jf.fit(STEPS, OTHER, groups=column)
        assert_allclose(f.slope, expected, err_msg=name)
        assert_allclose(f.predict(STEPS, groups=column)[0], f[1].predict(STEPS[0]), err_msg=name)
        assert np.isnan(f.predict(STEPS, groups=column)).tolist() == (~present).tolist(), name


@pytest.mark.parametrize("container", ["pandas on arrow", "arrow", "arrow dictionary", "polars"])
def test_labels_return_in_a_table(container):
    make = {"pandas": pd.DataFrame, "arrow": pa.table, "polars": pl.DataFrame}[container.split()[0]]
    for name, column, _ in cases(container, [1, 0] * 4):
        frame = jf.fit("x", "y", data=make({"x": STEPS, "y": OTHER, "g": column}), groups="g").to_frame()
        found = frame["g"].to_pylist() if make is pa.table else frame["g"].to_list()
        if make is not pd.DataFrame or name not in ("date", "zoned"):
            assert found == [DTYPES[name][0](step) for step in (0, 1)], name


def test_gaps_in_the_rows_of_a_list():
    row = [None if i == GAP else 2.0 * step for i, step in enumerate(STEPS)]
    rows = [2.0 * np.array(STEPS), masked(row, float), dictionary(row, pa.float64(), "mask")]
    assert_allclose(jf.fit(STEPS, rows).slope, 2)
    assert_allclose(jf.fit(STEPS, [[rows[0].tolist()] * 3, rows]).slope, 2)
    assert_allclose(jf.fit_stream([(STEPS, in_dask(row, float))]).slope, 2)
    assert jf.fit(STEPS, OTHER, groups=list(masked([*"aaa", None, *"bbbb"], "U1"))).n_obs.tolist() == [3, 4]


def test_the_estimator_fits_no_hidden_gap_and_no_category():
    row, x = [None if i == GAP else 2.0 * step for i, step in enumerate(STEPS)], OTHER[:, None]
    for given in ((x, masked(row, float)), (pa.table({"a": dictionary(row, pa.float64(), "mask")}), OTHER)):
        with pytest.raises(ValueError, match="contains NaN"):
            jf.sklearn.Regressor().fit(*given)
    with pytest.raises(ValueError, match="categories"):
        jf.sklearn.Regressor().fit(pd.DataFrame({"region": pd.Categorical(STEPS)}), OTHER)


def test_a_mask_that_dask_does_not_expect():
    cube = dask.array.from_array(np.array([[0, 2, -999, 6]] * 4), chunks=2)
    cube = cube.map_blocks(np.ma.masked_equal, -999, meta=np.empty((0, 0), int))
    assert_allclose(jf.fit(range(4), cube).slope, 2)


def test_categories_are_no_numbers():
    table = pd.DataFrame({"region": pd.Categorical([10, 2, 3] * 2), "x": [0, 0, 0, 1, 1, 1], "y": range(6)})
    for data in (table, pa.table(table)):
        for x in ("region", ["x", "region"]):
            with pytest.raises(TypeError, match="'region'.*categories"):
                jf.fit(x, "y", data=data)
        assert jf.fit("x", "y", data=data, groups="region").labels.tolist() == [2, 3, 10]
    with pytest.raises(TypeError, match="categories"):
        jf.fit(table["region"].array, table["y"])
