"""Exchanges and bindings: which queues, streams and subscribers get a message."""
