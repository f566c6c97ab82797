"""Optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f'This needs {error.name}: in a clone of jaxfit, run pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from None
