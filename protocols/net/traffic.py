"""How busy one server is."""

from typing import NamedTuple


class Traffic(NamedTuple):
    # Now, and how many of those are waiting for rows.
    clients: int
    waiting: int
    # Since the start.
    accepted: int
    commands: int
