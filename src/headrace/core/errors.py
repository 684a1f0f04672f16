"""What any layer may raise, for an outer one to word."""


class Unavailable(Exception):
    """Something that the work needs is away for now. The text is fit for a client."""
