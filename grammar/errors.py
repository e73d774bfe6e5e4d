"""The one error type that reaches clients, and the codes that protocols translate."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum, auto
from functools import lru_cache
from heapq import nsmallest
from itertools import islice

# Any client can ask for a hint by misspelling a name, and everyone waits while it is worked out.
_MOST_NAMES_SEARCHED = 500
_MOST_NAMES_COMPARED = 5
_LONGEST_HINT = 64


class Code(Enum):
    SYNTAX = auto()
    UNSUPPORTED = auto()
    BAD_OPTION = auto()
    BAD_VALUE = auto()
    NO_TABLE = auto()
    NO_VARIABLE = auto()
    NO_CONNECTION = auto()
    NOT_FOUND = auto()
    EXISTS = auto()
    IN_USE = auto()
    WRONG_TYPE = auto()
    TABLE_FULL = auto()
    NO_ROOM = auto()
    DUPLICATE_KEY = auto()
    OFFLINE = auto()
    NOT_LEADER = auto()
    LOOP = auto()
    TOO_LARGE = auto()
    TOO_MANY_WAITERS = auto()
    TOO_MANY_CONNECTIONS = auto()
    NO_LOGIN = auto()
    BAD_LOGIN = auto()
    BAD_SIGNATURE = auto()
    DENIED = auto()
    INTERRUPTED = auto()
    CANNOT_LISTEN = auto()
    PROTOCOL = auto()
    INTERNAL = auto()


class UniformError(Exception):
    """A refusal. `about` is the word at fault, from which a position can be worked out."""

    def __init__(self, code: Code, cause: str, about: str | None = None) -> None:
        super().__init__(code, cause, about)
        self.code = code
        self.cause = cause
        self.about = about
        self.position: tuple[int, int] | None = None
        # The kind and name of the definition at fault, where several were applied together.
        self.definition: tuple[str, str] | None = None

    def at(self, text: str, offset: int) -> "UniformError":
        self.position = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        return self

    def __str__(self) -> str:
        if self.position is None:
            return self.cause
        line, column = self.position
        return f"line {line}, column {column}: {self.cause}"


def internal_error() -> UniformError:
    return UniformError(Code.INTERNAL, "internal error; the server's log has the details")


def hung_up() -> UniformError:
    return UniformError(Code.INTERRUPTED, "no rows are given to a client that has hung up")


def wrong_type(
    cause: str = "Operation against a key holding the wrong kind of value",
) -> UniformError:
    return UniformError(Code.WRONG_TYPE, cause)


def no_such(kind: str, name: str, known: Iterable[str]) -> UniformError:
    code = Code.NO_TABLE if kind in ("Table", "Stream", "Group") else Code.NOT_FOUND
    return UniformError(code, f"{kind} '{brief(name)}' doesn't exist{hint(name, known)}", name)


def hint(word: str, known: Iterable[str]) -> str:
    """The clause that ends an error about a misspelt word, or nothing."""
    names = tuple(islice(known, _MOST_NAMES_SEARCHED + 1))
    is_cheap = 0 < len(names) <= _MOST_NAMES_SEARCHED and len(word) <= _LONGEST_HINT
    return _hint(word, names) if is_cheap else ""


# Under AutoCreate, consumers poll tables that are not there yet.
@lru_cache(maxsize=64)
def _hint(word: str, names: tuple[str, ...]) -> str:
    spellings = {name.lower(): name for name in names if len(name) <= _LONGEST_HINT}
    typed = word.lower()
    letters = set(typed)
    likeliest = nsmallest(
        _MOST_NAMES_COMPARED,
        spellings,
        key=lambda name: len(letters.symmetric_difference(name)) + abs(len(name) - len(typed)),
    )
    close = get_close_matches(typed, likeliest, n=1, cutoff=0.7)
    return f"; did you mean {spellings[close[0]]}?" if close else ""


def brief(value: object) -> str:
    """A client's value, made short and printable enough to quote in an error."""
    text = str(value)
    shown = "".join(char if char.isprintable() else "?" for char in text[:80])
    return shown if len(text) <= 80 else f"{shown}..."
