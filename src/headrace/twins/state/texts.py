"""Many short texts in one buffer, laid out as an Arrow array of strings is. A text's code is its index."""

from array import array
from typing import Any, Final

import numpy as np

from headrace.twins.state.arrays import Indexes

_SHARED_TEXT_OVERHEAD_BYTES: Final = 120
# Up to this many, Python is as quick as Arrow, whose import takes 30 MiB.
FEW_TEXTS: Final = 256


class Texts:
    """An append-only string pool, so a code stays valid."""

    def __init__(self, shared_max: int = 0) -> None:
        """The first `shared_max` distinct texts are stored once, however often they are added."""
        self._data = bytearray()
        self._offsets = array("q", [0])
        self._shared: dict[bytes, int] = {}
        self._shared_max = shared_max
        self._shared_bytes = 0

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, code: int) -> bytearray:
        return self._data[self._offsets[code] : self._offsets[code + 1]]

    @property
    def size_bytes(self) -> int:
        return len(self._data) + 8 * len(self._offsets) + self._shared_bytes

    def add(self, text: bytes) -> int:
        code = self._shared.get(text)
        if code is None:
            code = len(self._offsets) - 1
            self._data += text
            self._offsets.append(len(self._data))
            if len(self._shared) < self._shared_max:
                self._shared[text] = code
                self._shared_bytes += len(text) + _SHARED_TEXT_OVERHEAD_BYTES
        return code

    def subset(self, codes: Indexes) -> tuple["Texts", Indexes]:
        """A copy with only these texts, and their codes in it."""
        is_kept = np.zeros(len(self), bool)
        is_kept[codes] = True
        kept, new_codes = np.flatnonzero(is_kept), np.cumsum(is_kept) - 1
        copy = Texts(self._shared_max)
        if len(kept) <= FEW_TEXTS:
            return copy, np.array([copy.add(bytes(self[code])) for code in kept.tolist()], np.intp)[
                new_codes[codes]
            ]
        _, offsets, data = _take(self._as_arrow(), kept).buffers()
        copy._offsets = array("q", bytes(offsets[: 8 * (len(kept) + 1)]))
        copy._data = bytearray(data[: copy._offsets[-1]])
        copy._shared = {text: int(new_codes[code]) for text, code in self._shared.items() if is_kept[code]}
        copy._shared_bytes = sum(len(text) + _SHARED_TEXT_OVERHEAD_BYTES for text in copy._shared)
        return copy, new_codes[codes]

    def to_arrow(self, codes: Indexes) -> tuple[Any, Indexes]:
        """An array of binary strings that has these texts, and the place of each in it."""
        import pyarrow as pa

        low, high = int(codes.min()), int(codes.max()) + 1
        if high - low > 1.25 * len(codes):
            return _take(self._as_arrow(), codes), np.arange(len(codes))
        start, end = self._offsets[low], self._offsets[high]
        offsets = np.frombuffer(self._offsets[low : high + 1], np.int64) - start
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._data[start:end])]
        return pa.Array.from_buffers(pa.large_binary(), high - low, buffers), codes - low

    def ranks(self, codes: Indexes) -> Indexes:
        """Numbers that sort as these texts do, and that are equal where they are."""
        if min(len(self), len(codes)) > FEW_TEXTS:
            import pyarrow as pa
            import pyarrow.compute as pc

            texts, places = self.to_arrow(codes)
            ranked = pc.rank(texts, tiebreaker="dense", memory_pool=pa.system_memory_pool())
            return np.frombuffer(ranked.buffers()[1], np.int64)[places]
        distinct, places = np.unique(codes, return_inverse=True)
        spelled = [bytes(self[code]) for code in distinct.tolist()]
        rank_of = {text: rank for rank, text in enumerate(sorted(spelled))}
        return np.array([rank_of[text] for text in spelled], np.intp)[places]

    def _as_arrow(self) -> Any:
        """A zero-copy view. The buffers cannot grow while it exists."""
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)


def _take(texts: Any, codes: Indexes) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    # Unlike `pa.array`, this does not import pandas where that is installed.
    indexes = pa.Array.from_buffers(pa.int64(), len(codes), [None, pa.py_buffer(codes.astype(np.int64))])
    return pc.take(texts, indexes, memory_pool=pa.system_memory_pool())
