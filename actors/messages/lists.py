"""The requests behind Redis's commands on lists and keys. They see ready rows, as LRANGE does."""

from uniform.actors.messages import results as out
from uniform.actors.messages.requests import TableRequest
from uniform.grammar.statements import CatalogStatement, Range, Select
from uniform.grammar.values import Fields


class FindValue(TableRequest[out.Positions], frozen=True):
    """LPOS. A negative `rank` counts matches from the end, and 0 is no limit for the others."""

    value: bytes
    rank: int
    most: int
    most_compared: int


# The reads of a list, whose replies count against a transaction's memory.
LIST_READS = (Select, Range, FindValue)


class RemoveValue(TableRequest[out.Affected], frozen=True):
    """LREM: the first `count` that match, the last if it is negative, and all if it is 0."""

    value: bytes
    count: int


class DeleteKey(TableRequest[out.Affected], frozen=True):
    pass


class KeyType(TableRequest[out.Scalar], frozen=True):
    """As in Redis, a list without rows is "none"."""


class DropTables(CatalogStatement, frozen=True):
    """All of them, or none."""

    names: list[str]


class CreateOnDemand(CatalogStatement, frozen=True):
    """A table that a Redis command needs. Answered with how many it made: 1, or else 0."""

    name: str
    block: Fields
    # How many such tables there may be.
    most: int
