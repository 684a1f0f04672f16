"""`HttpError` is here because `messages` is compiled, and other packages must be able to subclass it."""


class HttpError(Exception):
    """A refusal in plain HTTP terms. The router renders it in the style of the path's API."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.headers = headers or {}
