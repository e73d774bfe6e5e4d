"""What a worker is made of. Sources and sinks only move rows; every policy is the worker's."""

from msgspec import Struct

from uniform.actors.shared.logger import unquoted
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.values import Fields, decoder_of, from_json, to_text

_TRANSIENT = (
    *(Code.TABLE_FULL, Code.OFFLINE, Code.TOO_MANY_WAITERS, Code.INTERRUPTED),
    *(Code.NO_ROOM, Code.NO_TABLE, Code.INTERNAL, Code.NOT_LEADER),
)


class DeliveryError(Exception):
    """A row was not delivered. The cause is shown and logged, so it holds no row's values."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    @staticmethod
    def of(refusal: UniformError) -> "DeliveryError":
        return (TransientError if refusal.code in _TRANSIENT else PermanentError)(unquoted(refusal))


class PermanentError(DeliveryError):
    """Trying again will not help."""


class TransientError(DeliveryError):
    """Trying again may help, though not within `retry_after` seconds."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class NoRoom(TransientError):
    """No other row would fare better, so the worker holds on to this one until it fits."""


class LeasedRow(Struct, gc=False):
    # What its source knows it by while it is leased.
    receipt: bytes
    attempt: int
    # As it was in its table, and as the worker's Query selects it.
    whole: bytes
    data: bytes
    # Why a read proc could not decrypt or gunzip it, if one could not.
    unreadable: str = ""
    # How many tries have failed under this lease.
    tries: int = 0
    # How far a delivery of two steps has come, so that a retry does not repeat the first.
    was_sent: bool = False
    reply: bytes = b""

    def fields(self) -> Fields:
        fields: Fields = from_json(self.data)
        return fields

    def may_have(self, name: bytes) -> bool:
        """If not, it need not be decoded to look. An ASCII name may be spelt with escapes."""
        return self.data.find(name) >= 0 or self.data.find(b"\\u00") >= 0

    def column(self, name: str) -> str:
        """One of Uniform's own, which a sink needs whether or not the Query selects it."""
        value = decoder_of((name,))(self.whole).get(name)
        if value is None:
            raise PermanentError(f"the row has no {name}")
        return to_text(value)


class Fetch(Struct, frozen=True):
    most: int
    # How long to wait for the first.
    seconds: float = 0
    # How many rows at the head to pass over.
    skip: int = 0
    # Only rows with this u_reply_id.
    reply_to: str | None = None


class Source:
    """Where rows come from. Each stays there, hidden, until it is removed or returned."""

    async def take(self, fetch: Fetch) -> list[LeasedRow]:
        raise NotImplementedError

    async def extend(self, rows: list[LeasedRow]) -> None:
        raise NotImplementedError

    async def ack(self, rows: list[LeasedRow]) -> bool:
        """Says whether any was still ours to remove."""
        raise NotImplementedError

    async def nack(self, rows: list[LeasedRow], delay_ms: int, error: str = "") -> None:
        """Without a delay, it is no fault of the rows', and does not count as an attempt."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class Sink:
    """Where rows go. A subclass writes `send` or, if it takes many rows at once, `deliver`.

    Either may be cancelled at any await, and may raise a DeliveryError or a UniformError.
    """

    most_rows = 1
    # Whether a delivery of many rows never takes some and refuses others.
    is_all_or_nothing = False
    # Whether delivering a row also takes it out of its source, so that it needs no ACK.
    removes_rows = False
    # Whether it does nothing but store rows in this database's tables.
    is_local = False

    def rows_at_once(self) -> int:
        """`most_rows`, unless that depends on something which can change."""
        return self.most_rows

    def seconds_before(self, row: LeasedRow) -> float:
        """How long the row is to wait for its turn. Asked once for each, in order."""
        return 0

    async def send(self, row: LeasedRow) -> None:
        raise NotImplementedError

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        """The rows that failed, by position. To raise is to fail them all."""
        await self.send(*rows)
        return {}

    def close(self) -> None:
        pass


class Pipeline(Struct):
    """One direction in which a worker moves rows."""

    source: Source
    sink: Sink
    # What a row's u_source is set to if it ends in DestTable.
    origin: str
    # Whether the source is a FIFO table.
    keeps_groups: bool = False
