"""Renders a packed entity without decoding it: its outline is rendered once, with holes for the values."""

from operator import itemgetter
from typing import Final

import msgspec

from headrace.twins.model.rendering import View, render_entity
from headrace.twins.state.packing import outline_of

_HOLE: Final = b"\0"  # which JSON never holds
_PER_OUTLINE_MAX: Final = 8


class _Stencil:
    def __init__(self, packed: bytes, view: View) -> None:
        outline = outline_of(packed)
        *values, stamps, _ = packed[len(outline.head) :].split(b"\n")
        holes = [msgspec.Raw(b"%b%d%b" % (_HOLE, index, _HOLE)) for index in range(len(values))]
        entity = outline.whole.filled(holes, msgspec.json.decode(stamps))
        pieces = msgspec.json.encode(render_entity(entity, view)).replace(b"%", b"%%").split(_HOLE)
        self.text = b"%b".join(pieces[::2])
        self.pick = itemgetter(*[int(index) for index in pieces[1::2]])


def has_stencils(view: View) -> bool:
    """The other views depend on the values, or on the stamps."""
    return view.format != "concise" and not view.sys_attrs and view.languages is None


def render_packed(packed: bytes, view: View) -> bytes:
    """The JSON of what `render_entity` gives, for a view that `has_stencils`."""
    outline = outline_of(packed)
    key = view.context.serial, view.format
    stencil: _Stencil | None = outline.stencils.get(key)
    if stencil is None:
        if len(outline.stencils) == _PER_OUTLINE_MAX:
            outline.stencils.clear()
        stencil = outline.stencils[key] = _Stencil(packed, view)
    values: object = stencil.pick(packed[len(outline.head) :].split(b"\n"))
    return stencil.text % values
