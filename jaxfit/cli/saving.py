"""Files that appear whole or not at all, and never in the place of the input."""

import os
import secrets
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxfit.cli.messages import UsageError

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check(flag: str, target: Path, suffixes: Collection[str], source: str | None = None) -> None:
    """Refuse before the work what would fail, or do harm, after it."""
    if source is not None:
        with suppress(OSError):  # one of the two is not a file
            if os.path.samestat(os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source), target.stat()):
                raise UsageError(f"{flag} {target} would overwrite the input; choose another name")
    if target.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} {target} must end in one of {', '.join(suffixes)}")
    if not (folder := Path(os.path.realpath(target)).parent).is_dir():
        raise UsageError(f"{flag} {target}: there is no folder {folder}")
    if target.exists() and not target.is_file():
        raise UsageError(f"{flag} {target} exists, and is not a file")


@contextmanager
def atomically(target: Path) -> Iterator[Any]:
    """A binary file that takes the place of `target` once it is complete. A link keeps pointing to it."""
    place = Path(os.path.realpath(target))
    # Not from `tempfile`, whose files and folders only their owner may read, also once they are moved.
    draft = place.with_name(f".jaxfit-{secrets.token_hex(8)}")
    try:
        with open(draft, "xb") as stream:
            if place.exists():
                shutil.copymode(place, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(place)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(target)) from None
    finally:
        with suppress(OSError):  # it was moved, or never made
            draft.unlink()


def picture(figure: Any, target: Path) -> None:
    with atomically(target) as stream:
        figure.savefig(stream, format=target.suffix[1:].lower(), dpi=130, bbox_inches="tight")
