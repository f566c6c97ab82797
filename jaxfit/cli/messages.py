"""What the command says beside its results."""

import re
import sys

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
LONGEST_EXCERPT = 40


class UsageError(ValueError):
    """The arguments are wrong, whatever the file holds."""


def printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def tell(message: str) -> None:
    """One line on standard error."""
    print("jaxfit:", printable(" ".join(message.splitlines())), file=sys.stderr)


def excerpt(text: str) -> str:
    return repr(text if len(text) <= LONGEST_EXCERPT else f"{text[:LONGEST_EXCERPT]}...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
