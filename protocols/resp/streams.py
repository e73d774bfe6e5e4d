"""The commands that add, list and remove a stream's entries."""

from typing import Final

from uniform.actors.messages import streams as msg
from uniform.actors.messages.adds import NewIds
from uniform.actors.messages.results import Affected, Done, Rows, Scalar
from uniform.actors.rows.documents import split_label
from uniform.grammar.formats.entries import (
    GREATEST_ID,
    GREATEST_PART,
    LEAST_ID,
    EntryId,
    fields_in,
    id_beside,
    parts_of,
    read_id,
)
from uniform.grammar.formats.receipts import entry_in
from uniform.grammar.limits import MAX_NUMBER
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.arguments import bad, integer, text_of, wrong_count
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Execute, Step

_ENDS: Final = {b"-": LEAST_ID, b"+": GREATEST_ID}


def loose_id(word: bytes, missing_counter: int = 0) -> EntryId:
    return _ENDS.get(word) or read_id(word, missing_counter)


def bound_of(word: bytes, is_last: bool) -> EntryId:
    """One end of a range, which an opening bracket leaves out."""
    missing = GREATEST_PART if is_last else 0
    if len(word) < 2 or not word.startswith(b"("):
        return loose_id(word, missing)
    entry = read_id(word[1:], missing)
    if entry == (LEAST_ID if is_last else GREATEST_ID):
        raise bad(f"invalid {'end' if is_last else 'start'} ID for the interval")
    return id_beside(entry, -1 if is_last else 1)


def entry(row: bytes) -> bytes:
    label, payload = split_label(row)
    words = fields_in(payload)
    spelt = entry_in(label)
    return b"*2\r\n$%d\r\n%b\r\n*%d\r\n%b" % (len(spelt), spelt, len(words), codec.bulks(words))


def each_entry(rows: list[bytes]) -> bytes:
    return b"".join([entry(row) for row in rows])


def read_ids(words: Words) -> list[EntryId]:
    return [read_id(word) for word in words]


def entries(found: Rows, version: int) -> bytes:
    return b"*%d\r\n%b" % (len(found.rows), each_entry(found.rows))


class _Options:
    """Those of XADD and XTRIM. `stop` is where they end."""

    def __init__(self, words: Words, is_add: bool) -> None:
        self.makes_stream, self.stop = True, 2
        self._length, self._least_id, self._limit = -1, b"", -1
        self._is_rough = False
        while self.stop < len(words) and (count := self._read(words[self.stop : self.stop + 3])):
            self.stop += count
        if not is_add and (self.stop < len(words) or not self.makes_stream):
            raise bad()

    def _read(self, words: Words) -> int:
        """Says how many of these words are one option."""
        option = words[0][:11].upper()
        if option == b"NOMKSTREAM":
            self.makes_stream = False
            return 1
        if option == b"LIMIT" and words[1:]:
            if (limit := integer(words[1])) < 0:
                raise bad("The LIMIT argument must be >= 0.")
            self._limit = limit
            return 2
        if option not in (b"MAXLEN", b"MINID") or not words[1:]:
            return 0
        if self._length >= 0 or self._least_id:
            raise bad("syntax error, MAXLEN and MINID options at the same time are not compatible")
        count = 3 if words[2:] and words[1] in (b"~", b"=") else 2
        self._is_rough = count == 3 and words[1] == b"~"
        if option == b"MINID":
            self._least_id = read_id(words[count - 1])
        elif (length := integer(words[count - 1])) < 0:
            raise bad("The MAXLEN argument must be >= 0.")
        else:
            self._length = length
        return count

    def trim(self) -> msg.Trim | None:
        has_trim = self._length >= 0 or self._least_id != b""
        if self._limit > 0 and not has_trim:
            raise bad("syntax error, LIMIT cannot be used without specifying a trimming strategy")
        if self._limit >= 0 and not self._is_rough:
            raise bad("syntax error, LIMIT cannot be used without the special ~ option")
        return msg.Trim(self._length, self._least_id, max(self._limit, 0)) if has_trim else None


def add(words: Words) -> Step:
    ms, counter, at, trim, makes_stream = -1, -1, 2, None, True
    if words[2] != b"*":
        options = _Options(words, True)
        at, makes_stream = options.stop, options.makes_stream
        ms, counter = _id_to_add(words[at]) if at < len(words) else (-1, -1)
        trim = options.trim()
    fields = words[at + 1 :]
    if not fields or len(fields) % 2:
        raise wrong_count(words[0])
    if ms == 0 and counter == 0:
        raise bad("The ID specified in XADD must be greater than 0-0")
    request = msg.AddEntry(text_of(words[1]), ms, counter, fields, trim)
    return Execute(request, _new_id, None if makes_stream else Done(), makes_stream, True)


def _id_to_add(word: bytes) -> tuple[int, int]:
    if word == b"*":
        return -1, -1
    if word.endswith(b"-*"):
        return parts_of(read_id(word[:-1] + b"0"))[0], -1
    ms, counter = parts_of(read_id(word))
    return ms, counter


def _new_id(added: NewIds | Scalar | Done, version: int) -> bytes:
    if isinstance(added, NewIds):
        return b"".join(
            [codec.bulk(e) if isinstance(e, bytes) else codec.error(e) for e in added.ids]
        )
    if isinstance(added, Scalar):
        return codec.bulk(str(added.value).encode())
    return codec.null_bulk(version)


def trim(words: Words) -> Step:
    how = _Options(words, False).trim()
    assert how is not None
    return Execute(msg.TrimStream(text_of(words[1]), how), steps.affected, Affected(0), False, True)


def delete(words: Words) -> Step:
    request = msg.DeleteEntries(text_of(words[1]), read_ids(words[2:]))
    return Execute(request, steps.affected, Affected(0), False, True)


def length(words: Words) -> Step:
    return Execute(msg.CountEntries(text_of(words[1])), steps.number, steps.ZERO, False, True)


def range_of(words: Words) -> Step:
    is_reversed = words[0].upper() == b"XREVRANGE"
    first, last = bound_of(words[2 + is_reversed], False), bound_of(words[3 - is_reversed], True)
    most = MAX_NUMBER
    for at in range(4, len(words), 2):
        if words[at].upper() != b"COUNT" or at + 1 == len(words):
            raise bad()
        most = integer(words[at + 1])
    request = msg.ReadRange(text_of(words[1]), first, last, most, is_reversed)
    if most > 0:
        return Execute(request, entries, Rows([]), False, True)
    return Execute(request, _none_wanted, Done(), False, True)


def _none_wanted(found: Rows | Done, version: int) -> bytes:
    return codec.null_array(version) if isinstance(found, Rows) else codec.array([])
