"""A shorter way to the commonest statement: an INSERT of one row that opens as an earlier one."""

import re
from typing import Final

from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MAX_CACHED_SHAPE_CHARS
from uniform.grammar.parsing.literals import sql_value
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.syntax import pattern_of
from uniform.grammar.statements import Insert
from uniform.grammar.values import Fields, from_json, to_json

_QUOTE: Final = ord("'")
_BACKSLASH: Final = ord("\\")
_COMMA: Final = ord(",")
_SPACE: Final = ord(" ")
_NAMES = r"[\w\s.:`,-]*+"
_is_opening: Final = re.compile(rf"INSERT\s{_NAMES}\({_NAMES}\)\s*VALUES?\s*\(", re.I).fullmatch
_literal_at: Final = re.compile(pattern_of("LITERAL")).match


def opening_of(text: str) -> str:
    """Up to the first value, if the text is such an INSERT."""
    cut = text.find("(", text.find(")") + 1) + 1
    return text[:cut] if cut <= MAX_CACHED_SHAPE_CHARS else ""


class LoneRow:
    def __init__(self, opening: str, table: str, columns: list[str]) -> None:
        self._start, self._table, self._columns = len(opening), table, columns

    def read(self, text: str) -> Insert | None:
        """None unless the rest is one row of literals, spaced as drivers space them."""
        row: Fields = {}
        at, size, left = self._start, len(text), len(self._columns)
        for column in self._columns:
            left -= 1
            end = _end_of_literal(text, at, "," if left else ")")
            if not at < end < size:
                return None
            row[column] = sql_value(text[at:end])
            at = end
            if left:
                if ord(text[at]) != _COMMA or at + 1 == size:
                    return None
                at += 2 if ord(text[at + 1]) == _SPACE else 1
        ending = text[at : at + 3]
        if ending == ")" or ending == ");":
            return Insert(self._table, [to_json(row)], True)
        return None


def _end_of_literal(text: str, at: int, closing: str) -> int:
    """-1 if none starts there. Most need no regular expression."""
    if at >= len(text):
        return -1
    if ord(text[at]) == _QUOTE:
        end = text.find("'", at + 1) + 1
        if 0 < end < len(text) and ord(text[end - 2]) != _BACKSLASH and ord(text[end]) != _QUOTE:
            return end
    else:
        end = text.find(closing, at)
        if at < end < at + 19 and (word := text[at:end]).isdigit() and word.isascii():
            return end
    found = _literal_at(text, at)
    return -1 if found is None else found.end()


def lone_row_for(opening: str) -> LoneRow | None:
    """The parser says what the opening means."""
    if "--" in opening or not _is_opening(opening):
        return None
    try:
        sample = parse(f"{opening}{'0,' * opening.count(',')}0)")
    except UniformError:
        return None
    if type(sample) is not Insert:
        return None
    return LoneRow(opening, sample.table, list(from_json(sample.values[0])))
