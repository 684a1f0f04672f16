"""What every store raises."""


class StoreError(Exception):
    """The store cannot be opened or reached. The text says what to do."""
