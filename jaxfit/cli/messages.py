"""What the command says beside its results."""

import re
import sys

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
FLAGS = {
    "LeastSquares(ridge=...)": "--ridge",
    "Orthogonal() or Ransac(distance='orthogonal')": "--method orthogonal",
    "cov='hac'": "--cov hac",
    "intercept=False": "--no-intercept",
    "sigma=": "--sigma",
}


class UsageError(ValueError):
    """The arguments are wrong, whatever the file holds."""


def printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def tell(message: str) -> None:
    """One line on standard error."""
    print("jaxfit:", printable(" ".join(message.splitlines())), file=sys.stderr)


def with_flags(message: str) -> str:
    """A message of the library, with its remedies as they are typed here."""
    for python, flag in FLAGS.items():
        message = message.replace(python, flag)
    return message


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
