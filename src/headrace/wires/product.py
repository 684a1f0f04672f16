"""The name that the server gives to clients."""

from functools import cache
from typing import Final

PRODUCT: Final = "Headrace"


@cache
@cache
def product_version() -> str:
    from importlib.metadata import version  # slow to import, and not needed to start

    return version("headrace")
