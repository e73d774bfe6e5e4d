"""The values of a table's option Columns, such as "varchar(20) NOT NULL DEFAULT 'new'"."""

import re
from collections.abc import Mapping
from datetime import UTC, tzinfo

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.column_types import (
    MOMENTS,
    QUOTED,
    TYPE,
    ColumnType,
    Family,
    quoted,
    read_type,
    unquoted,
)
from uniform.grammar.formats.times import COMPARED_AS_TIMES
from uniform.grammar.values import Value, to_text

NOW, UUID = "CURRENT_TIMESTAMP", "(UUID())"
# Uniform fills these in, so for them NULL is the same as no value.
STAMPS = ("u_id", "u_created_at")

_DECLARATION = re.compile(
    rf"(?P<type>{TYPE})(?P<required> NOT NULL)?"
    rf"(?: DEFAULT (?:(?P<default>{QUOTED})|(?P<function>{NOW}|{re.escape(UUID)}))"
    r"|(?P<counts> AUTO_INCREMENT)(?:=(?P<first>[1-9][0-9]{0,18}))?)?",
    re.IGNORECASE | re.ASCII,
)
_FORM = (
    f"a type, then NOT NULL if need be, and then any of DEFAULT 'text', DEFAULT {NOW}, "
    f"DEFAULT {UUID} and AUTO_INCREMENT"
)
_UUID_CHARS = 36


class Declaration(Struct, frozen=True):
    name: str
    type: ColumnType
    is_required: bool = False
    default: str | None = None
    # NOW or UUID, if that gives the default.
    function: str = ""
    # The least number that AUTO_INCREMENT gives, or 0 without it.
    first_id: int = 0

    def stored(self, value: Value, zone: tzinfo = UTC, is_sql: bool = True) -> Value:
        if value is None and self.is_required and self.name not in STAMPS:
            raise UniformError(Code.BAD_VALUE, f"column {self.name} cannot be NULL", self.name)
        # Uniform's own times are instants, whatever they are declared as, and it checks them.
        if self.name in COMPARED_AS_TIMES:
            return value
        try:
            return self.type.stored(value, zone, is_sql)
        except ValueError:
            # The value is not quoted back, since a proc may be about to encrypt it.
            cause = f"the value does not fit column {self.name}, a {brief(self.type.spelling)}"
            raise UniformError(Code.BAD_VALUE, cause, self.name) from None

    def spelt(self) -> str:
        default = self.function if self.default is None else quoted(self.default)
        return "".join(
            [
                self.type.spelling,
                " NOT NULL" * self.is_required,
                f" DEFAULT {default}" * bool(default),
                " AUTO_INCREMENT" * bool(self.first_id),
                f"={self.first_id}" * (self.first_id > 1),
            ]
        )


def read_declarations(columns: Mapping[str, Value]) -> dict[str, Declaration]:
    found = {name: _read(name, to_text(text)) for name, text in columns.items()}
    if len(counters := [each.name for each in found.values() if each.first_id]) > 1:
        raise _refusal(counters[1], "is the second with AUTO_INCREMENT")
    return found


def _read(name: str, text: str) -> Declaration:
    if not (parts := _DECLARATION.fullmatch(text)):
        raise _refusal(name, f"must be declared with {_FORM}")
    column = Declaration(
        name,
        read_type(parts["type"]),
        bool(parts["required"] or parts["counts"]),
        unquoted(parts["default"]) if parts["default"] else None,
        (parts["function"] or "").upper(),
        int(parts["first"] or 1) if parts["counts"] else 0,
    )
    if column.first_id and column.type.family is not Family.INTEGER:
        raise _refusal(name, "must be an integer, to have AUTO_INCREMENT")
    if column.first_id and name in COMPARED_AS_TIMES:
        raise _refusal(name, "is a time, so cannot have AUTO_INCREMENT")
    if column.function and not _holds(column.type, column.function):
        raise _refusal(name, f"cannot hold its default, {column.function}")
    if column.default is not None:
        column.stored(column.default)
    return column


def _holds(kind: ColumnType, function: str) -> bool:
    if function == NOW:
        return kind.family in MOMENTS
    if kind.name == "binary":
        return kind.size == _UUID_CHARS
    return kind.family in (Family.TEXT, Family.BYTES) and kind.size >= _UUID_CHARS


def _refusal(name: str, complaint: str) -> UniformError:
    return UniformError(Code.BAD_OPTION, f"column {brief(name)} {complaint}", name)
