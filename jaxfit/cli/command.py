"""From arguments to an exit status. Nothing heavy is imported until the arguments are known to be good."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from jaxfit.cli import arguments
from jaxfit.cli.messages import UsageError, tell
from jaxfit.extras import require


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if argv is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            _run(argv)
        sys.stdout.flush()
    except SystemExit as finished:  # --help and --version
        return int(finished.code or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return 1
    except (ValueError, ModuleNotFoundError, MemoryError) as error:
        tell(f"error: {str(error) or 'Out of memory'}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _run(argv: Sequence[str] | None) -> None:
    options = arguments.parse(argv)
    if options.command == "demo":
        from jaxfit.cli import demo

        demo.run(options.out)
    else:
        require("polars", "cli")
        from jaxfit.cli import fit

        fit.run(options)
