"""The broker model that every wire shares: exchanges, queues and streams. It does no I/O."""
