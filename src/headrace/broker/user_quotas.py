"""Keeps one user from using up a limit that all users of a namespace share."""

from typing import Final

SHARE_RULE: Final = "one user may have three quarters of what the others leave"


class UserQuotas:
    """How much each user has. The empty name, which is no user, is not counted."""

    def __init__(self) -> None:
        self._by_user: dict[str, int] = {}

    def add(self, user: str, amount: int) -> None:
        if user:
            held = self._by_user.pop(user, 0) + amount
            if held:
                self._by_user[user] = held

    def has_room(self, user: str, amount: int, total: int, limit: int) -> bool:
        """Whether `user` may have `amount` more, while all together have `total`."""
        held = self._by_user.get(user, 0)
        left_by_others = limit - (total - held)
        return not user or amount <= 0 or held + amount <= left_by_others - left_by_others // 4
