"""How a command ends when it fails. docs/cli.md lists the codes."""

import sys
from typing import Final, NoReturn

from headrace.cli.manage.output import printable

EXIT_FAILED: Final = 1
EXIT_BAD_INPUT: Final = 2
EXIT_UNREACHABLE: Final = 3
EXIT_NOT_FOUND: Final = 4
EXIT_NOT_ALLOWED: Final = 5
EXIT_INTERRUPTED: Final = 130
EXIT_BROKEN_PIPE: Final = 141


def fail(cause: str, code: int = EXIT_FAILED) -> NoReturn:
    print("headrace:", printable(" ".join(cause.splitlines())), file=sys.stderr)
    sys.exit(code)


def refuse(fault: Exception | str) -> NoReturn:
    """For a bad flag or config."""
    fail(str(fault), EXIT_BAD_INPUT)
