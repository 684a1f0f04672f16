"""Renders a packed entity without decoding it: its layout is rendered once, with holes for the values."""

from operator import itemgetter
from typing import Final

import msgspec

from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.state.packing import layout_of

_HOLE: Final = b"\0"  # which JSON never holds
_PER_LAYOUT_MAX: Final = 8


class _Template:
    def __init__(self, packed: bytes, view: Rendering) -> None:
        layout = layout_of(packed)
        *values, stamps, _ = packed[len(layout.head) :].split(b"\n")
        holes = [msgspec.Raw(b"%b%d%b" % (_HOLE, index, _HOLE)) for index in range(len(values))]
        entity = layout.whole.filled(holes, msgspec.json.decode(stamps))
        pieces = msgspec.json.encode(render_entity(entity, view)).replace(b"%", b"%%").split(_HOLE)
        self.text = b"%b".join(pieces[::2])
        self.pick = itemgetter(*[int(index) for index in pieces[1::2]])


def has_templates(view: Rendering) -> bool:
    """The other views depend on the values, or on the stamps."""
    return view.format != "concise" and not view.sys_attrs and view.languages is None


def render_packed(packed: bytes, view: Rendering) -> bytes:
    """The JSON of what `render_entity` gives, for a view that `has_templates`."""
    layout = layout_of(packed)
    key = view.context.serial, view.format
    template: _Template | None = layout.templates.get(key)
    if template is None:
        if len(layout.templates) == _PER_LAYOUT_MAX:
            layout.templates.clear()
        template = layout.templates[key] = _Template(packed, view)
    values: object = template.pick(packed[len(layout.head) :].split(b"\n"))
    return template.text % values
