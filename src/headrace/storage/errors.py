"""What every store raises."""


class StoreError(Exception):
    """The store cannot be opened or reached. The text says what to do."""


class Superseded(StoreError):
    """A later owner has taken over the unit, so this one must not write."""
