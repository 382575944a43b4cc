"""The one exception that reaches users as a message instead of a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """Something the user can put right. The message names the cause and, if it can, the cure."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names for a message: `a, b, c and 7 more`."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
