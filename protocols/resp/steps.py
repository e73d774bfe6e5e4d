"""What a RESP request becomes before it runs, and the shapes that results take as replies."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, Final, Generic, Protocol, TypeAlias, TypeVar

from uniform.actors.messages.results import Affected, Result, Rows, Scalar, Stored
from uniform.actors.messages.runs import Counts, Popped, Run, commands_answered
from uniform.actors.session.session import Session
from uniform.grammar.errors import UniformError
from uniform.grammar.statements import Select, Statement, TableStatement
from uniform.protocols.net.traffic import Traffic
from uniform.protocols.resp import codec

# A reply with more is encoded in pieces.
MANY_ROWS: Final = 200
ZERO: Final = Scalar("length", 0)


class Peer(Protocol):
    """The state of a connection that commands read and change."""

    session: Session
    version: int
    client_name: bytes

    def traffic(self) -> Traffic: ...


# From a result and the protocol's version to a reply.
Shape: TypeAlias = Callable[[Any, int], bytes]


Kind = TypeVar("Kind", bound=Run | Statement)


class Execute(Generic[Kind]):
    """Under AutoCreate, a table that is missing is made if the command `makes_key`, and the result
    is otherwise `if_missing`. A statement has neither."""

    def __init__(
        self,
        statement: Kind,
        shape: Shape,
        if_missing: Result | None = None,
        makes_key: bool = False,
        is_on_stream: bool = False,
    ) -> None:
        self.statement, self.shape = statement, shape
        self.if_missing, self.makes_key, self.is_on_stream = if_missing, makes_key, is_on_stream


class ForEachKey:
    """Requests that run together. `combine` is given the results of those whose tables exist."""

    def __init__(
        self, requests: list[TableStatement], combine: Callable[[list[Result]], bytes]
    ) -> None:
        self.requests, self.combine = requests, combine


class Call:
    """A command on rows that takes several requests, one after another."""

    def __init__(
        self,
        run: Callable[[Peer], Awaitable[bytes]],
        may_wait: bool = False,
        gives_rows: bool = True,
    ) -> None:
        self.run, self.may_wait, self.gives_rows = run, may_wait, gives_rows


class Block:
    """A pop from the first of several tables that has rows. `seconds` may be 0, or infinite."""

    def __init__(self, selects: list[Select], seconds: float, gives_array: bool) -> None:
        self.selects, self.seconds, self.gives_array = selects, seconds, gives_array


class Control(Enum):
    MULTI = auto()
    EXEC = auto()
    DISCARD = auto()
    QUIT = auto()
    HANG_UP = auto()


# A command about the connection itself, answered without the database.
Local: TypeAlias = Callable[[Peer], bytes]
Step: TypeAlias = Execute[Any] | ForEachKey | Call | Block | Control | Local | UniformError


def new_lengths(result: Counts | Stored, version: int) -> bytes:
    """A row that is not yet ready still counts as one, for clients take 0 to mean failure."""
    if isinstance(result, Counts):
        return codec.integers(result.counts)
    return codec.integer(max(result.length, 1))


def affected(result: Counts | Affected, version: int) -> bytes:
    if isinstance(result, Counts):
        return codec.integers(result.counts)
    return codec.integer(result.count)


def number(scalar: Scalar, version: int) -> bytes:
    return codec.integer(int(scalar.value))


def one_value(popped: Popped | Rows, version: int) -> bytes:
    """For each pop of a run."""
    rows = popped.rows
    empty = (popped.commands if isinstance(popped, Popped) else 1) - len(rows)
    return codec.bulks(rows) + codec.null_bulk(version) * empty if empty else codec.bulks(rows)


def one_row(popped: Popped | Rows, version: int) -> bytes:
    """For each SELECT of a run."""
    rows = [row.lstrip() for row in popped.rows]
    return codec.bulks(rows, b"*1\r\n") + b"*0\r\n" * (commands_answered(popped) - len(rows))


def values(found: Rows, version: int) -> bytes:
    return b"*%d\r\n%b" % (len(found.rows), codec.bulks(found.rows))


def values_or_null(popped: Rows, version: int) -> bytes:
    return values(popped, version) if popped.rows else codec.null_array(version)


def any_result(result: Result, version: int) -> bytes:
    if type(result) is Scalar:
        result = result.as_rows()
    if type(result) is Rows:
        return values(Rows([row.lstrip() for row in result.rows]), version)
    return codec.integer(result.count) if isinstance(result, (Stored, Affected)) else codec.OK
