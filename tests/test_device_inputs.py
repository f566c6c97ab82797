"""Labels and precision for arrays that stay in JAX."""

import pickle
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit import inputs
from jaxfit.inputs.device_labels import encode_on_device
from jaxfit.inputs.precision import precision_of

LABELS = np.array([7, 3, 3, 9, 7, 4, 9, 3])


def assert_encoded(encoded, labels):
    (codes, distinct), (wanted, positions) = encoded, np.unique(labels, return_inverse=True)
    assert isinstance(codes, jax.Array) and not isinstance(codes, jax.core.Tracer) and type(distinct) is np.ndarray
    assert_array_equal(codes, positions.astype(np.int32), strict=True)
    assert_array_equal(distinct, wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_labels_over_the_whole_range_of_their_type(dtype, rng):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    middle = min(2**31, high - 5)
    for ends in ((low, high), (low, low + 60), (high - 60, high), (middle - 5, middle + 5), (5, 5)):
        labels = rng.integers(*ends, 100, dtype, endpoint=True)
        with jax.enable_x64(True):
            on_device = jax.device_put(labels, jax.devices()[-1])
        encoded = encode_on_device(on_device)
        assert_encoded(encoded, labels)
        assert encoded[0].devices() == on_device.devices()


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_labels(kind, spread):
    mesh, labels = jax.make_mesh((2,), ("rows",), (kind,)), (LABELS * spread).astype(np.int32)
    sharded = jax.device_put(labels, NamedSharding(mesh, PartitionSpec("rows")))
    assert_encoded(encode_on_device(sharded), labels)
    with jax.set_mesh(mesh):
        assert_encoded(encode_on_device(sharded), labels)
        jax.jit(lambda: assert_encoded(encode_on_device(sharded), labels))()


def test_labels_inside_shard_map():
    mesh, labels = jax.make_mesh((2,), ("rows",), (AxisType.Auto,)), jnp.asarray(LABELS)

    def each(x):
        assert_encoded(encode_on_device(labels), np.asarray(labels))
        return x

    jax.jit(jax.shard_map(each, mesh=mesh, in_specs=PartitionSpec("rows"), out_specs=PartitionSpec("rows")))(
        jnp.ones(2)
    )


def grouped(x, labels):
    read = inputs.prepare({"x": x, "y": x}, table=None, axis=None, degree=1, intercept=True, per="day")
    return inputs.read_groups(labels, read, None)


def test_codes_are_jax_arrays_only_beside_traced_data():
    x, labels = jnp.arange(8.0), jnp.asarray(LABELS)

    @jax.jit
    def traced(x):
        grouping, groups = grouped(x, labels)
        assert_encoded((grouping.codes, groups.columns["group"]), np.asarray(labels))
        assert grouping.size == 4 and type(grouped(x, LABELS)[0].codes) is np.ndarray
        with pytest.raises(ValueError, match="3 labels, but there are 8 points"):
            grouped(x, short)

    short = labels[:3]
    traced(x)
    assert type(grouped(x, labels)[0].codes) is type(grouped(np.asarray(x), labels)[0].codes) is np.ndarray


@pytest.mark.parametrize(
    ("method", "window"), [(jf.Ransac(threshold=1.0), None), (jf.TheilSen(), None), (jf.LeastSquares(), 3)]
)
def test_a_fit_keeps_its_codes_in_jax(method, window):
    x, labels = jnp.arange(8.0), jnp.arange(8) % 2 * 5
    y = jnp.sin(x) / 10 + x * labels

    def fitted(labels):
        return jax.jit(lambda y: jf.fit(x, y, method, groups=labels, window=window))(y)

    f, on_host = fitted(labels), fitted(np.asarray(labels))
    holder = f._kept.recipe.grouping if f._kept else f._context.groups
    assert isinstance(holder.codes, jax.Array)
    assert jax.tree.structure(f) == jax.tree.structure(fitted(labels + 0)) == jax.tree.structure(on_host)
    for same in (f, pickle.loads(pickle.dumps(f))):
        assert_allclose(same[1:].conf_int(), on_host[1:].conf_int(), rtol=1e-4)
        assert_array_equal(same.to_frame()["group"], on_host.to_frame()["group"])
        assert_array_equal(getattr(same[1], "inliers", ()), getattr(on_host[1], "inliers", ()))


@pytest.mark.parametrize(("platform", "dtype"), [("cpu", np.float64), ("gpu", np.float64), ("tpu", np.float32)])
def test_integers_become_float64_only_where_it_exists(platform, dtype, monkeypatch):
    class Device(SimpleNamespace):
        __hash__ = object.__hash__

    with jax.enable_x64(True):
        integers, found = jnp.arange(3), []
        with monkeypatch.context() as patch:
            patch.setattr(type(integers), "devices", lambda _: {Device(platform=platform)})
            found.append(precision_of([integers], ()).dtype)
        monkeypatch.setattr(jax, "default_backend", lambda: platform)
        jax.make_jaxpr(lambda tracer: found.append(precision_of([tracer], ()).dtype))(integers)
    assert found == [dtype, dtype]
