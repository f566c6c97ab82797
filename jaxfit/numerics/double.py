"""Numbers of twice the working precision, held as an unevaluated sum of two floats.

The error-free sum is Knuth's and the product Dekker's. Every intermediate is pinned,
because kernels are compiled with permission to reorder arithmetic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.floats import Array, half_length, namespace, pin, truncate

LAST_BITS = 2**11 - 1
"""Those of an int64 that a float64 may have no room for."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Double:
    high: Array
    low: Array

    @staticmethod
    def of(value: Array) -> "Double":
        return Double(value, namespace(value).zeros_like(value))

    def map(self, exact_operation: Callable[[Array], Array]) -> "Double":
        """Apply an operation that does not round, such as a reshape or a mask, to both parts."""
        return Double(exact_operation(self.high), exact_operation(self.low))

    def scaled(self, power_of_two: Array) -> "Double":
        return self.map(lambda part: part * power_of_two)

    def __getitem__(self, index: Any) -> "Double":
        return self.map(lambda part: part[index])

    def __neg__(self) -> "Double":
        return Double(-self.high, -self.low)

    def __add__(self, other: "Double") -> "Double":
        total = exact_sum(self.high, other.high)
        return _renormalise(total.high, total.low + self.low + other.low)

    def __sub__(self, other: "Double") -> "Double":
        return self + -other

    def __mul__(self, other: "Double") -> "Double":
        product = exact_product(self.high, other.high)
        return _renormalise(product.high, product.low + self.high * other.low + self.low * other.high)

    def __truediv__(self, other: "Double") -> "Double":
        quotient = pin(self.high / other.high)
        product = exact_product(quotient, other.high)
        remainder = pin(self.high - product.high) - product.low + self.low - quotient * other.low
        return _renormalise(quotient, remainder / other.high)


def _renormalise(large: Array, small: Array) -> Double:
    small = pin(small)
    total = pin(large + small)
    return Double(total, pin(small - pin(total - large)))


def exact_sum(a: Array, b: Array) -> Double:
    total = pin(a + b)
    from_b = pin(total - a)
    return Double(total, pin(a - pin(total - from_b)) + pin(b - from_b))


def exact_product(a: Array, b: Array) -> Double:
    half = half_length(a)
    a_high, b_high = truncate(a, half), truncate(b, half)
    a_low, b_low = pin(a - a_high), pin(b - b_high)
    product = pin(a * b)
    error = pin(pin(a_high * b_high - product) + a_high * b_low)
    return Double(product, pin(error + a_low * b_high) + a_low * b_low)


def concatenate(parts: list[Double], axis: int) -> Double:
    return Double(jnp.concatenate([p.high for p in parts], axis), jnp.concatenate([p.low for p in parts], axis))


def powers(value: Double, degree: int) -> Double:
    """Powers 1 to `degree` along a first axis of length one, by repeated doubling."""
    result = value
    while (known := len(result.high)) < degree:
        result = concatenate([result, result[: degree - known] * result[-1:]], 0)
    return result


def from_ticks(ticks: Array, per_unit: float = 1.0, dtype: Any = np.float64) -> Double:
    """Integers too wide for a float, divided by `per_unit`. The int64 that stands for NaT becomes NaN."""
    xp = namespace(ticks)
    last_bits = ticks & LAST_BITS
    value = _renormalise((ticks - last_bits).astype(dtype), last_bits.astype(dtype))
    if per_unit != 1:
        value = value / Double.of(xp.asarray(per_unit, dtype))
    if ticks.dtype == np.int64:
        value = Double(xp.where(ticks == np.iinfo(np.int64).min, np.nan, value.high), value.low)
    return value
