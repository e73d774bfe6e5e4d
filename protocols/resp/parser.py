"""From a Redis client's bytes to its requests, in runs. No I/O."""

import re
from collections.abc import Callable
from typing import Final, TypeAlias

from mypy_extensions import i64, mypyc_attr

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS, MAX_INLINE_BYTES, MAX_VALUES

Words: TypeAlias = list[bytes]

_CR: Final = 13
_LF: Final = 10
_DOLLAR: Final = 36
_STAR: Final = 42
_ZERO: Final = 48
_MOST_HEADS: Final = 3
_LONGEST_HEAD: Final = 512
_HEADER: Final = re.compile(rb"[*$](0|-?[1-9][0-9]{0,18})\r\n")
_LONGEST_HEADER: Final = 24
_SHORT_DIGITS: Final = 8

_INLINE_WORD: Final = re.compile(
    rb"""\s*+(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\'|\\)*+)'|([^\s"']\S*+))(?=\s|\Z)"""
)
_INLINE_ESCAPE: Final = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))")
_INLINE_ESCAPES: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


class Head:
    """All of a request but its last word. A client mostly sends the same few again and again."""

    def __init__(self, words: Words, opening: bytes) -> None:
        # The opening is the bytes that come before the length of the last word.
        self.words, self.opening = words, opening
        # For the parser's user to keep what it has made of these words.
        self.meaning: object = None


@mypyc_attr(acyclic=True)
class Requests:
    """Neighbours that differ only in their last words. A request on its own is a run of one."""

    def __init__(self, head: Head, lasts: list[bytes]) -> None:
        self.head, self.lasts = head, lasts

    def each(self) -> list[Words]:
        return [[*self.head.words, last] for last in self.lasts]


class RequestParser:
    """After a fault, `failure` is set and nothing more is parsed: the stream has lost its place."""

    def __init__(self, is_statement: Callable[[bytes], bool] = lambda line: False) -> None:
        self.failure: UniformError | None = None
        self._is_statement = is_statement
        # The latest first.
        self._heads: list[Head] = []
        # What has come of the next line or word, and how much more that needs at least.
        self._pieces: list[bytes] = []
        self._lacking = 0
        # The request that is being read word by word, and where it began if that is in this data.
        self._words: Words = []
        self._words_missing = self._request_bytes = 0
        self._request_start = -1
        # A consumer sends the same bytes again and again: the last such, and what they were.
        self._repeated, self._repeated_runs = b"", list[Requests]()

    def feed(self, data: bytes) -> list[Requests]:
        """What it gives must not be changed."""
        is_between = not (self._pieces or self._words_missing or self.failure)
        if is_between and data == self._repeated:
            return self._repeated_runs
        runs: list[Requests] = []
        if self._pieces:
            self._pieces.append(data)
            self._lacking -= len(data)
            if self._lacking > 0:
                return runs
            data, self._pieces = b"".join(self._pieces), []
        at = 0
        # A producer sends the same command again and again, mostly whole.
        if is_between and self._heads and len(self._heads[0].words) > 1:
            at = _read_run(self._heads[0], data, 0, runs)
            if at == len(data):
                return runs
        self._request_start, self._lacking = -1, 0
        try:
            while at < len(data) and self.failure is None:
                after = self._read_piece(data, at, runs)
                if after == at:
                    self._pieces.append(data[at:])
                    break
                at = after
        except UniformError as failure:
            self.failure = failure
        is_brief = len(runs) == 1 and len(runs[0].head.words) < 2 and len(data) <= _LONGEST_HEAD
        if is_brief and is_between and not (self._pieces or self._words_missing):
            self._repeated, self._repeated_runs = data, runs
        return runs

    def _read_piece(self, data: bytes, at: int, runs: list[Requests]) -> int:
        """A run, a line or a word. Gives its end, or `at` if it is not all there."""
        if self._words_missing:
            return self._read_word(data, at, runs)
        if data[at] != _STAR:
            return self._read_inline(data, at, runs)
        for head in self._heads:
            after = _read_run(head, data, at, runs)
            if after > at:
                return after
        count, after = _read_header(data, at, "multibulk", MAX_VALUES)
        self._words, self._words_missing = [], max(count, 0)
        self._request_bytes, self._request_start = 0, at
        return after

    def _read_word(self, data: bytes, at: int, runs: list[Requests]) -> int:
        if data[at] != _DOLLAR:
            raise _fault(f"expected '$', got {chr(data[at])!a}")
        size, start = _read_header(data, at, "bulk", LIMITS.request_bytes - self._request_bytes)
        if size < 0:
            raise _fault("invalid bulk length")
        end = start + size
        if start == at or len(data) < end + 2:
            self._lacking = 0 if start == at else end + 2 - len(data)
            return at
        if data[end] != _CR or data[end + 1] != _LF:
            raise _fault("a bulk string is longer than its stated length")
        self._request_bytes += size
        self._words_missing -= 1
        if self._words_missing:
            self._words.append(data[start:end])
            return end + 2
        is_short = self._request_start >= 0 and at - self._request_start <= _LONGEST_HEAD
        head = Head(self._words, data[self._request_start : at + 1] if is_short else b"")
        if is_short:
            self._heads = [head, *self._heads[: _MOST_HEADS - 1]]
        runs.append(Requests(head, [data[start:end]]))
        self._words = []
        return end + 2

    def _read_inline(self, data: bytes, at: int, runs: list[Requests]) -> int:
        end = data.find(b"\n", at, at + MAX_INLINE_BYTES)
        if end < 0:
            if len(data) - at >= MAX_INLINE_BYTES:
                raise _fault("too big inline request")
            return at
        if line := data[at:end].strip():
            words = [line] if self._is_statement(line) else _split_inline(line)
            runs.append(Requests(Head(words[:-1], b""), words[-1:]))
        return end + 1


def _read_run(head: Head, data: bytes, at: i64, runs: list[Requests]) -> i64:
    """The whole, well-formed requests with this head. Anything else is left to be read by words."""
    opening = head.opening
    size: i64 = len(data)
    opening_size: i64 = len(opening)
    most: i64 = LIMITS.request_bytes - _LONGEST_HEAD
    lasts: list[bytes] = []
    while at < size and (data[at : at + opening_size] if at else data).startswith(opening):
        first: i64 = at + opening_size
        start = first
        length: i64 = 0
        while start < size and length <= most:
            digit: i64 = data[start] - _ZERO
            if not 0 <= digit <= 9:
                break
            length, start = 10 * length + digit, start + 1
        end = start + 2 + length
        if start == first or end + 2 > size or length > most:
            break
        if data[start] != _CR or data[start + 1] != _LF or data[end] != _CR or data[end + 1] != _LF:
            break
        if data[first] == _ZERO and start > first + 1:
            break
        lasts.append(data[start + 2 : end])
        request_size, at = end + 2 - at, end + 2
        # A consumer sends one pop over and over, and all of those are compared at once.
        if at < size and len(lasts) == 1 and len(head.words) < 2:
            more = (size - at) // request_size
            if data[at : at + request_size] == data[at - request_size : at] and (
                data[at : at + more * request_size] == data[at - request_size : at] * more
            ):
                lasts, at = lasts * (more + 1), at + more * request_size
    if not lasts:
        return at
    if runs and runs[-1].head is head:
        runs[-1].lasts += lasts
    else:
        runs.append(Requests(head, lasts))
    return at


def _read_header(data: bytes, at: int, kind: str, most: int) -> tuple[int, int]:
    """A length and where its line ends; or 0 and `at`, if the line is not complete."""
    # A regular expression would cost more than all the rest of reading a short word.
    end: i64 = at + 1
    short: i64 = 0
    while end + 2 < len(data) and end - at <= _SHORT_DIGITS and _ZERO <= data[end] <= _ZERO + 9:
        short, end = 10 * short + data[end] - _ZERO, end + 1
    if 0 < short <= most and data[at + 1] != _ZERO and data[end] == _CR and data[end + 1] == _LF:
        return short, end + 2
    header = _HEADER.match(data, at)
    if header is None:
        opening = data[at : at + _LONGEST_HEADER]
        if b"\n" not in opening and len(opening) < _LONGEST_HEADER:
            return 0, at
        raise _fault(f"invalid {kind} length")
    length = int(header[1])
    if length > most:
        limits = f"{MAX_VALUES} arguments and {LIMITS.request_bytes} bytes"
        raise _fault(f"invalid {kind} length; a request may have {limits}")
    return length, header.end()


def _split_inline(line: bytes) -> Words:
    words, at = [], 0
    while at < len(line):
        word = _INLINE_WORD.match(line, at)
        if word is None:
            raise _fault("unbalanced quotes in request")
        if word[1] is not None:
            words.append(_INLINE_ESCAPE.sub(_unescape, word[1]))
        else:
            words.append(word[3] or word[2].replace(b"\\'", b"'"))
        at = word.end()
    return words


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else _INLINE_ESCAPES.get(escape[2], escape[2])


def _fault(cause: str) -> UniformError:
    return UniformError(Code.PROTOCOL, f"Protocol error: {cause}")
