"""Errors that any layer may raise, and that an outer layer turns into its own replies."""


class Unavailable(Exception):
    """Something that the work needs is temporarily unavailable. The text can be shown to a client."""
