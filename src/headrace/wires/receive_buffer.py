"""Input that has not been parsed yet. Frames that arrive whole are read where they lie."""


class ReceiveBuffer:
    def __init__(self) -> None:
        self.data = b""
        self.at = 0
        self._kept: bytearray | None = None
        self._needed = 0
        self._mark = b""

    def feed(self, chunk: bytes) -> None:
        kept = self._kept
        if kept is None:
            self.data = chunk if self.at == len(self.data) else self.data[self.at :] + chunk
            self.at = 0
            return
        kept.extend(chunk)
        if len(kept) >= self._needed or (self._mark and self._mark in chunk):
            self.data = bytes(kept)
            self._kept = None

    def wait_for(self, count: int, mark: bytes = b"") -> None:
        """Set the rest aside until it has `count` bytes, or the byte `mark` arrives."""
        if self.at < len(self.data):
            self._kept = bytearray(self.data[self.at :])
            self._needed = count
            self._mark = mark
        self.data = b""
        self.at = 0
