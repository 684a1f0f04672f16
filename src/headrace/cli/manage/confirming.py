"""The question before a command destroys something."""

import sys

from headrace.cli.exits import EXIT_BAD_INPUT, fail


def confirm(question: str) -> None:
    """Ends the command unless the user agrees."""
    if not sys.stdin.isatty():
        fail(f"{question} Say so with --yes", EXIT_BAD_INPUT)
    if input(f"{question} [y/N] ").strip().lower() not in ("y", "yes"):
        fail("nothing was changed")
