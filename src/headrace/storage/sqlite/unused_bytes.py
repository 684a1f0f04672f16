"""Finds the bytes of a database file that hold nothing, and writes zeros over them.

The layouts are those of https://www.sqlite.org/fileformat2.html. The pointer map, which incremental vacuum
keeps, says what each page is. Bytes in use never change, so readers may go on and a crash does no harm.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from struct import unpack_from
from typing import Final

import apsw

ByteRange = tuple[int, int]  # the start and the end, within a page

_ROOT, _FREE, _FIRST_OVERFLOW, _LATER_OVERFLOW, _BRANCH = range(1, 6)  # in the pointer map
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_FILE_HEADER_BYTES: Final = 100
_LOCK_BYTE: Final = 1 << 30
_MAP_ENTRY_BYTES: Final = 5


class DatabaseFile:
    """The file must hold every commit, and no checkpoint may write to it while this is in use."""

    def __init__(self, file: int, page_bytes: int) -> None:
        self._file = file
        self._size = page_bytes
        self._lock_page = _LOCK_BYTE // page_bytes + 1
        self._maps: dict[int, bytes] = {}
        self._trunks: set[int] | None = None
        header = self._read(1)
        self._usable = page_bytes - header[20]
        self.page_count, self._first_trunk = unpack_from(">II", header, 28)

    def clear(self, numbers: Iterable[int]) -> None:
        """Zeroes the unused bytes of these pages, given in order. Neighbours are written together."""
        size, present = self._size, (number for number in numbers if number <= self.page_count)
        for _, pairs in groupby(enumerate(present), lambda pair: pair[1] - pair[0]):
            run = [number for _, number in pairs]
            before = self._read(run[0], len(run))
            after = bytearray(before)
            for at, number in zip(range(0, len(before), size), run, strict=True):
                for start, end in self._unused(number, before[at : at + size]):
                    if not 0 <= start <= end <= self._usable:
                        raise _damaged(number)
                    after[at + start : at + end] = bytes(end - start)
            if after != before and os.pwrite(self._file, after, (run[0] - 1) * size) < len(after):
                raise OSError("a write was cut short")

    def _unused(self, number: int, page: bytes) -> Iterator[ByteRange]:
        if number in (self._lock_page, self._map_page(number)):
            return
        kind = _ROOT if number == 1 else self._entry(number)[0]
        if kind in (_ROOT, _BRANCH):
            yield from _between_cells(number, page)
        elif kind == _FREE:
            yield 8 + 4 * _number_at(page, 4) if number in self._trunk_pages() else 0, self._usable
        elif kind not in (_FIRST_OVERFLOW, _LATER_OVERFLOW):
            raise _damaged(number)
        elif not _number_at(page, 0):
            yield 4 + self._bytes_in_last_overflow(number), self._usable

    def _bytes_in_last_overflow(self, last: int) -> int:
        first, earlier_pages = last, 0
        while (entry := self._entry(first))[0] == _LATER_OVERFLOW and earlier_pages < self.page_count:
            first, earlier_pages = entry[1], earlier_pages + 1
        for page, spilled in self._spills(entry[1]):
            if page == first and (rest := spilled - earlier_pages * (self._usable - 4)) > 0:
                return rest
        raise _damaged(last)

    def _spills(self, number: int) -> Iterator[tuple[int, int]]:
        """For each cell that does not fit its page: its first overflow page, and the bytes in those."""
        page, usable = self._read(number), self._usable
        kind, pointers, count = _tree_header(number, page)
        local_max = usable - 35 if kind == _TABLE_LEAF else (usable - 12) * 64 // 255 - 23
        local_min = (usable - 12) * 32 // 255 - 23
        for cell in unpack_from(f">{count}H", page, pointers):
            payload, at = _varint(page, cell + 4 if kind == _INDEX_INTERIOR else cell)
            if payload > local_max:
                at = _varint(page, at)[1] if kind == _TABLE_LEAF else at  # past the rowid
                local = local_min + (payload - local_min) % (usable - 4)
                local = local if local <= local_max else local_min
                yield _number_at(page, at + local), payload - local

    def _trunk_pages(self) -> set[int]:
        """The free pages that list the others."""
        if self._trunks is None:
            self._trunks, number = set(), self._first_trunk
            while number and number not in self._trunks:
                self._trunks.add(number)
                number = _number_at(self._read(number), 0)
        return self._trunks

    def _map_page(self, number: int) -> int:
        stride = self._usable // _MAP_ENTRY_BYTES + 1
        found = max(number - 2, 0) // stride * stride + 2
        return found + 1 if found == self._lock_page else found

    def _entry(self, number: int) -> tuple[int, int]:
        """The page's kind and its parent."""
        holder = self._map_page(number)
        if holder not in self._maps:
            self._maps[holder] = self._read(holder)
        return unpack_from(">BI", self._maps[holder], _MAP_ENTRY_BYTES * (number - holder - 1))

    def _read(self, first: int, count: int = 1) -> bytes:
        data = os.pread(self._file, count * self._size, (first - 1) * self._size)
        if len(data) < count * self._size:
            raise _damaged(first)
        return data


def _between_cells(number: int, page: bytes) -> Iterator[ByteRange]:
    """The gap before the cells, and the free blocks among them."""
    _, pointers, count = _tree_header(number, page)
    block, _, cells = unpack_from(">HHH", page, (_FILE_HEADER_BYTES if number == 1 else 0) + 1)
    end = cells or 1 << 16
    yield pointers + 2 * count, end
    while block:
        if block < end:
            raise _damaged(number)
        following, size = unpack_from(">HH", page, block)
        yield block + 4, (end := block + size)
        block = following


def _tree_header(number: int, page: bytes) -> tuple[int, int, int]:
    """The page's kind, where its cell pointers begin, and how many they are."""
    start = _FILE_HEADER_BYTES if number == 1 else 0
    kind, _, count = unpack_from(">BHH", page, start)
    if kind not in (_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF):
        raise _damaged(number)
    return kind, start + (8 if kind in (_INDEX_LEAF, _TABLE_LEAF) else 12), count


def _varint(page: bytes, at: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for end, byte in enumerate(page[at : at + 8], at + 1):
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, end
    return value << 8 | page[at + 8], at + 9


def _number_at(page: bytes, at: int) -> int:
    return int.from_bytes(page[at : at + 4])


def _damaged(number: int) -> apsw.CorruptError:
    return apsw.CorruptError(f"page {number} is damaged")
