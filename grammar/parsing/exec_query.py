"""An ExecQuery. It is parsed once, with a parameter wherever a `${field}` stands, so that no row
can change what it does."""

import re
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import TypeAlias

from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.templates import FIELD, Template, read_field
from uniform.grammar.parsing.literals import PLACEHOLDER, sql_value
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.syntax import WORD
from uniform.grammar.values import (
    UNREADABLE_JSON,
    Fields,
    Value,
    decoder_of,
    from_json,
    to_json,
    to_text,
)

_Filler: TypeAlias = Callable[[Fields], Value]

_TOKEN = re.compile(rf"(?P<field>{FIELD})|{WORD.pattern}")
_OPTION = "ExecQuery"
# The second sample passes both for a number and for a date.
_SAMPLE_VALUES: tuple[Value, ...] = (1, "20000101")


class ExecQuery:
    def __init__(self, text: str) -> None:
        self._fillers: list[_Filler] = []
        self._words: list[str] = []
        self._columns: set[str] = set()
        try:
            self._prepared = PlanCache().prepare(_TOKEN.sub(self._lift, text))
            whole = self._sample()
            sample = whole and st.without_metadata(whole)
            # A sample that cannot be made leaves only the words to go by.
            if isinstance(sample, st.Select) or {"SELECT", "RPOP", "LPOP"} & {*self._words[:1]}:
                raise _refused("it would pop rows and throw them away; to do that, use DELETE")
        except UniformError as error:
            raise UniformError(Code.BAD_OPTION, f"in {_OPTION}: {error.cause}", _OPTION) from None
        self.table = sample.table if isinstance(sample, st.TableStatement) else ""
        self.is_insert = type(whole) is st.Insert
        self._decode = decoder_of(tuple(self._columns))

    def statement_for(self, row: bytes) -> st.Statement:
        fields: Fields = self._decode(row)
        return self._prepared.bind([fill(fields) for fill in self._fillers])

    def _sample(self) -> st.Statement | None:
        for value in _SAMPLE_VALUES:
            try:
                return self._prepared.bind([value] * len(self._fillers))
            except UniformError as error:
                about_a_value = error.code in (Code.BAD_VALUE, Code.BAD_OPTION) and self._fillers
                if not about_a_value or error.about == "VALUES":
                    raise
        return None

    def _lift(self, token: re.Match[str]) -> str:
        spelling = token[0]
        if token["comment"]:
            return spelling
        if spelling == PLACEHOLDER:
            raise _refused("write ${column} in place of ?")
        if "${" in spelling:
            self._fillers.append(self._filler(token))
            spelling = PLACEHOLDER
        self._words.append(spelling.upper())
        return spelling

    def _filler(self, token: re.Match[str]) -> _Filler:
        text = token["field"] or (token["literal"] and sql_value(token[0]))
        if not isinstance(text, str):
            raise _refused("a ${field} is a value, and cannot be part of a name")
        template, words = Template(text, _OPTION), self._words
        self._columns |= template.columns
        if token.string[: token.start()].rstrip().endswith("->>"):
            raise _refused("a ${field} cannot be part of a JSON path")
        if words[-1:] == ["LIKE"]:
            if token.string[token.end() :].lstrip().upper().startswith("ESCAPE"):
                raise _refused("a pattern with a ${field} cannot have an ESCAPE")
            return partial(template.render, escape=partial(re.sub, r"[\\%_]", r"\\\g<0>"))
        if template.texts == ["", ""]:
            read, name = read_field if token["field"] else _read_as_text, template.fields[0]
            return lambda row: read(row, name)
        if {"CREATE", "ALTER", "START"} & {*words[:1]}:
            raise _refused("in an option, a ${field} must be the whole value")
        # As in a plain RPUSH, JSON may come with SQL's escapes or as it would be typed.
        for each in (template, Template(token[0][1:-1].replace("''", "'"), _OPTION)):
            if _is_json(each):
                self._columns |= each.columns
                return partial(_fill_json, each, _are_quoted(each))
        if {"RPUSH", "LPUSH"} & {*words} and text.lstrip().startswith("{"):
            raise _refused("what it pushes is not valid JSON")
        return template.render


def _read_as_text(row: Fields, name: str) -> Value:
    return None if (value := read_field(row, name)) is None else to_text(value)


def _is_json(template: Template) -> bool:
    try:
        return isinstance(from_json(template.joined(["1"] * len(template.fields))), (dict, list))
    except UNREADABLE_JSON:
        return False


def _are_quoted(template: Template) -> list[bool]:
    """For each field, whether it stands within a JSON string."""
    quotes = accumulate([re.sub(r"\\.", "", text).count('"') for text in template.texts])
    return [quotes_before % 2 == 1 for quotes_before in quotes]


def _fill_json(template: Template, are_quoted: list[bool], row: Fields) -> str:
    """Within a JSON string a field is text, and elsewhere a whole value."""
    fillings = []
    for name, is_quoted in zip(template.fields, are_quoted):
        value = read_field(row, name)
        spelt = to_json(to_text(value))[1:-1] if is_quoted else to_json(value)
        fillings.append(spelt.decode())
    return template.joined(fillings)


def _refused(cause: str) -> UniformError:
    return UniformError(Code.BAD_OPTION, cause)
