"""formulaic's model matrix, with a row for every point and with the digits of dates."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.errors import FormulaicError
from formulaic.materializers import FormulaMaterializer, PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.utils.stateful_transforms import stateful_eval

from jaxfit.inputs.context import Encoding
from jaxfit.inputs.formulas import transforms
from jaxfit.inputs.formulas.parsing import Side
from jaxfit.inputs.formulas.variables import Numbers, Zoned, categories, kind_of
from jaxfit.status import FitError, Status

MOST_LEVELS_SHOWN = 10
MOST_LEVELS = 5000
"""More are a mistake, such as numbers read as text, and their columns would fill the memory."""


class Matrix(NamedTuple):
    high: np.ndarray
    """(columns, points), with NaN at absent points."""
    low: np.ndarray | None
    times: tuple[str, ...]
    encoding: Encoding


def materialize(side: Side, variables: dict[str, pd.Series], absent: np.ndarray, fitted: Encoding | None) -> Matrix:
    """With the `fitted` encoding, or else with one that is learnt from the points that are not `absent`."""
    gaps = np.logical_or.reduce([variable.isna().to_numpy() for variable in variables.values()])
    if fitted is None and gaps.all():
        raise FitError(f"Too few points: no row has a value for all of {list(variables)}", Status.TOO_FEW_POINTS)
    absent = gaps if (gaps | absent).all() else gaps | absent  # even a fit of no points needs its columns
    materializer = _Materializer(variables, side, absent, fitted)
    learnt = {} if fitted is None else copy.deepcopy(fitted.transforms)
    try:
        with np.errstate(all="ignore"):  # NaN is an absent point, and the fit reports an infinity
            matrix = materializer.get_model_matrix(
                side.terms, output="numpy", na_action="ignore", transform_state=learnt
            )
    except FormulaicError as error:
        raise ValueError(str(error)) from error.__cause__
    columns: list[tuple[str, _Product]] = matrix.__wrapped__
    names, kinds = tuple(name for name, _ in columns), {name: kind_of(one) for name, one in variables.items()}
    zones = {name: one.zone for name, one in variables.items() if isinstance(one, Zoned)}
    encoding = Encoding(kinds, names, materializer.levels, matrix.model_spec.transform_state, zones)
    if fitted is not None and (names, set(encoding.transforms)) != (fitted.columns, set(fitted.transforms)):
        raise ValueError(f"The formula encodes these points as {names}, unlike those of the fit, {fitted.columns}")

    high = np.empty((len(columns), len(absent)))
    low = np.zeros(high.shape) if any(product.has_low for _, product in columns) else None
    for row, (name, product) in enumerate(columns):
        product.write(name, high[row], None if low is None else low[row])
    if absent.any():
        high[:, absent] = np.nan
    return Matrix(high, low, tuple(product.time for _, product in columns), fitted or encoding)


def evaluate(side: Side, arrays: dict[str, Any]) -> Any:
    """A side of one factor that learns nothing, on whole arrays, which may be lazy."""
    return stateful_eval(side.terms[0].factors[0].expr, transforms.TRANSFORMS | arrays, None, None, None)


class _Product:
    """A column as its factors, so that it can be multiplied out straight into the matrix."""

    def __init__(self, *factors: Any) -> None:
        self.factors = factors
        self.has_low = any(isinstance(one, Numbers) and one.low is not None for one in factors)

    def __mul__(self, other: "_Product") -> "_Product":
        return _Product(*self.factors, *other.factors)

    def __rmul__(self, scale: float) -> "_Product":
        return self if scale == 1 else _Product(*self.factors, scale)

    @property
    def time(self) -> str:
        """A multiple of a date is no date, but its slope is still per unit of time."""
        found = [one.time for one in self.factors if isinstance(one, Numbers) and one.time]
        return "" if len(found) != 1 else found[0] if len(self.factors) == 1 else "durations"

    def write(self, name: str, high: np.ndarray, low: np.ndarray | None) -> None:
        for place, factor in enumerate(self.factors):
            if (values := np.asarray(factor)).dtype.kind not in "fiub":
                if values.dtype != object:
                    raise ValueError(f"The term {name} must give real numbers, but it gives {values.dtype}")
                values = pd.Series(values).to_numpy(float, na_value=np.nan)
            if values.shape not in ((), high.shape):
                raise ValueError(f"The term {name} has shape {values.shape}, but there are {len(high)} points")
            with np.errstate(all="ignore"):
                if low is not None and self.has_low:
                    own = factor.low if isinstance(factor, Numbers) and factor.low is not None else 0
                    low[:] = np.nan_to_num(low * values + high * own if place else own, posinf=0, neginf=0)
                if place:
                    high *= values
                else:
                    high[:] = values


class _Materializer(PandasMaterializer):
    """Gives (name, product) for each column but the intercept, and marks rows with no category as `absent`."""

    INTERFACE_EXPLICIT_OVERRIDES = False

    def __init__(self, variables: dict[str, pd.Series], side: Side, absent: np.ndarray, fitted: Encoding | None):
        self.variables, self.absent, self.is_fitted = variables, absent, fitted is not None
        self.levels: dict[str, tuple] = {} if fitted is None else dict(fitted.levels)
        self._with_levels: dict[str, Any] = {}
        in_code = {name: variables[name] for name in side.in_code if name in variables}
        super().__init__(in_code, transforms.functions(absent, self.is_fitted))

    def _init(self) -> None:
        """The series stay as they are; in a DataFrame they would lose their class."""

    @property
    def nrows(self) -> int:
        return 0  # only the intercept is built from it

    def _lookup(self, name: str) -> tuple[Any, set]:
        return self.variables[name], set()

    def _is_categorical(self, values: Any) -> bool:
        is_text = isinstance(values, np.ndarray | pd.Series) and values.dtype.kind in "OUT"
        return is_text or super()._is_categorical(values)

    def _encode_evaled_factor(self, factor: Any, spec: Any, drop_rows: Any, reduced_rank: bool = False) -> Any:
        if factor.metadata.kind is Factor.Kind.CATEGORICAL:
            if factor.expr not in self._with_levels:
                self._with_levels[factor.expr] = self._in_levels(factor.expr, factor.values.__wrapped__)
            factor = factor.replace(values=FactorValues(self._with_levels[factor.expr], metadata=factor.metadata))
        elif factor.factor.eval_method.value == "lookup":
            return {factor.expr: _Product(self.variables[factor.expr])}
        encoded = super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
        return {name: _Product(getattr(one, "__wrapped__", one)) for name, one in encoded.items()}

    def _in_levels(self, name: str, values: Any) -> pd.Series:
        found = categories(values)
        self.absent |= found.codes < 0
        codes = found.codes[~self.absent] if self.absent.any() else found.codes
        seen = found.categories[np.bincount(codes, minlength=len(found.categories)) > 0].tolist()
        if not self.is_fitted:
            self.levels[name] = tuple(getattr(values, "attrs", {}).get(transforms.NOMINATED) or seen)
        levels = self.levels.get(name, ())
        if len(levels) > MOST_LEVELS:
            raise ValueError(f"{name} has {len(levels):,} levels. Convert it to numbers, or pass it as groups")
        places = {level: place for place, level in enumerate(levels)}
        if new := [level for level in seen if level not in places]:
            raise ValueError(f"{name} holds {_listed(new)}, which the fit's levels lack: {_listed(levels)}")
        # Absent points get the first level for now.
        renumbered = np.array([places.get(level, 0) for level in found.categories.tolist()] + [0], np.int16)
        index = pd.Index(levels, object, tupleize_cols=False)
        return pd.Series(pd.Categorical.from_codes(renumbered[found.codes], index, validate=False))

    def _get_columns_for_term(self, factors: Any, spec: Any, scale: float = 1) -> Any:
        return FormulaMaterializer._get_columns_for_term(self, factors, spec, scale)

    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Any:
        return [(name, column) for name, column in cols if isinstance(column, _Product)]


def _listed(levels: Any) -> str:
    return ", ".join(map(repr, levels[:MOST_LEVELS_SHOWN])) + ", ..." * (len(levels) > MOST_LEVELS_SHOWN)
