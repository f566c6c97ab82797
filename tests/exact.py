"""Least squares in rational arithmetic."""

from fractions import Fraction
from math import isqrt

import numpy as np

fractions = np.vectorize(lambda value: Fraction(value.item() if hasattr(value, "item") else value), otypes=[object])


def root(value):
    shift = 2 * (200 + abs(value.numerator.bit_length() - value.denominator.bit_length()))
    return float(Fraction(isqrt((value.numerator << shift) // value.denominator), 1 << shift // 2))


def exact_fit(x, y, weights=None, degree=1, ridge=0):
    """The coefficients and their standard errors, intercept first, for the inputs exactly as they are."""
    x, y = fractions(np.reshape(x, (len(y), -1))), fractions(y)
    design = np.hstack([x[:, :1] ** 0, *(x**power for power in range(1, degree + 1))])
    w, k = fractions(np.ones(len(y)) if weights is None else weights), design.shape[1]
    identity = fractions(np.eye(k))
    rows = np.hstack([design.T * w @ design + Fraction(ridge) * identity * (np.arange(k) > 0), identity])
    for j in range(k):
        rows[j] /= rows[j, j]
        rows -= np.outer(rows[:, j] * (np.arange(k) != j), rows[j])
    inverse = rows[:, k:]
    coef = inverse @ (design.T @ (w * y))
    variance = (w * (y - design @ coef) ** 2).sum() / max(len(y) - k, 1)
    return coef.astype(float), np.array([root(variance * inverse[j, j]) for j in range(k)])
