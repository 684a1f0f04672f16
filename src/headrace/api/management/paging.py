"""Lists: searched, sorted and cut on the server."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct

from headrace.api.management.framework import Input, View, shown
from headrace.wires.http.errors import HttpError

Row = TypeVar("Row", bound=Struct)
Item = TypeVar("Item")


class PageInput(Input):
    limit: Annotated[int, Meta(ge=1, le=1000, description="The most items in the answer.")] = 100
    offset: Annotated[int, Meta(ge=0, le=1 << 40, description="How many items to skip.")] = 0


class Listing(PageInput):
    search: Annotated[str, Meta(description="Text that the name must hold, in any case.")] = ""
    sort: Annotated[str, Meta(description="A member of the items. `-` before it reverses the order.")] = ""


class Page(View, Generic[Item]):
    items: list[Item]
    total: int


def page(
    rows: Iterable[Row],
    listing: Listing,
    *names: str,
    order: Callable[[Row], Any] | None = None,
    derived: Mapping[str, Callable[[Row], Any]] | None = None,
) -> Page[Row]:
    """`names` are the attributes that `search` looks in. Without `order`, the first is the default order.

    `derived` has further values to sort by, which are no members.
    """
    found = list(rows)
    if wanted := listing.search.casefold():
        found = [row for row in found if any(wanted in getattr(row, name).casefold() for name in names)]
    found.sort(key=order or attrgetter(names[0]))
    if listing.sort and found:
        name = listing.sort.removeprefix("-")
        member = (derived or {}).get(name) or attrgetter(_attribute(type(found[0]), name))
        try:
            found.sort(key=lambda row: (member(row) is not None, member(row)), reverse=listing.sort[0] == "-")
        except TypeError:
            raise HttpError(400, f"sort: {shown(listing.sort)} has no order") from None
    return Page(found[listing.offset : listing.offset + listing.limit], len(found))


def _attribute(row: type[Struct], member: str) -> str:
    attributes = dict(zip(row.__struct_encode_fields__, row.__struct_fields__, strict=True))
    if member not in attributes:
        raise HttpError(400, f"sort: {shown(member)} is none of {', '.join(attributes)}")
    return attributes[member]
