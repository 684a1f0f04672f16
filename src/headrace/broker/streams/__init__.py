"""Streams: logs that each consumer reads from an offset of its own."""
