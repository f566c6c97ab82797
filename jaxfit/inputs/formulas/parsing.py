"""The two sides of a formula, and the names that they use."""

import ast
import builtins
import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

KNOWN_NAMES = {*TRANSFORMS, "harmonics", *vars(builtins)}
"""What a formula may use beside the table's columns. The caller's variables are not among them."""


class Side(NamedTuple):
    terms: Any
    """formulaic's."""
    bare: tuple[str, ...]
    """The factors that are just a column. They are looked up, and never run."""
    in_code: tuple[str, ...]
    """The names that the other factors read."""
    has_intercept: bool
    is_bare: bool
    """Each term but the intercept is just a column."""

    def variables(self, columns: Collection[str]) -> tuple[str, ...]:
        """The columns that this side needs. A column hides a function or a module of the same name."""
        read = [name for name in self.in_code if name in columns or name not in KNOWN_NAMES]
        return tuple(dict.fromkeys([*self.bare, *read]))


@functools.lru_cache
def sides(text: str, dot: tuple[str, ...]) -> tuple[Side, Side]:
    """The left and the right one. `dot` holds the columns that "." stands for."""
    try:
        parsed = formulaic.Formula(text, _context={"__formulaic_variables_available__": dot})
        left, right = (getattr(parsed, name, None) for name in ("lhs", "rhs"))
        if not (isinstance(left, formulaic.SimpleFormula) and isinstance(right, formulaic.SimpleFormula) and len(left)):
            raise ValueError(f"Pass y; or a formula with a response, one ~ and terms, as in 'y ~ x'; got {text!r}")
        return _side(left), _side(right)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula {text!r} cannot be read: {str(error).splitlines()[0]}") from None


def _side(terms: Any) -> Side:
    factors = [factor for term in terms for factor in term.factors]
    bare = [factor.expr for factor in factors if factor.eval_method.value == "lookup"]
    in_code = [name for factor in factors if factor.eval_method.value == "python" for name in _names_in(factor.expr)]
    has_intercept = any(term.degree == 0 for term in terms)
    is_bare = len(bare) + has_intercept == len(factors) == len(terms)
    return Side(terms, tuple(dict.fromkeys(bare)), tuple(dict.fromkeys(in_code)), has_intercept, is_bare)


def _names_in(code: str) -> list[str]:
    """formulaic's own search runs parts of the code, and so needs the columns before it can name them."""
    quoted: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(code, {}, quoted), mode="eval")))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = [call.func for call in calls]
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in functions]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    by_q = [one for call in calls if ast.unparse(call.func) == "Q" for one in call.args]
    found = [quoted.get(node.id, node.id) for node in names if node.id not in own]
    return found + [str(one.value) for one in by_q if isinstance(one, ast.Constant)]
