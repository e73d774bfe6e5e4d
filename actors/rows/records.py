"""What a table notes about a row. There may be millions, so the garbage collector ignores them."""

from msgspec import Struct


class Placed(Struct, gc=False):
    """A row with a priority, a time or a group of its own."""

    row: bytes
    priority: int
    due: int = 0
    has_group: bool = False
    is_transient: bool = False


class Hold(Struct, gc=False):
    """A lease if it has a receipt, which it keeps once it has lapsed. `attempts` is 0 for a new
    row, which has no place yet."""

    entry: bytes
    attempts: int = 0
    receipt: bytes = b""
    due: int = 0
