"""A client's mistakes. Each wire turns them into its own codes, and passes the text on."""


class BrokerError(Exception):
    pass


class NotFound(BrokerError):
    pass


class AccessRefused(BrokerError):
    pass


class Locked(BrokerError):
    """The queue belongs to another connection, or to the server."""


class PreconditionFailed(BrokerError):
    pass


class LimitReached(BrokerError):
    pass
