"""Names, and the small rules that others share."""

from typing import Any

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.table_names import DottedName
from uniform.grammar.limits import MAX_NAME_CHARS
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.values import Value, to_text

_MYSQL_SCHEMAS = {"information_schema", "performance_schema", "mysql", "sys"}


@rule
def name(spelling: str) -> str:
    text = spelling[1:-1].replace("``", "`") if spelling[0] == "`" else spelling
    return _checked(text, spelling)


def _checked(name: str, spelling: str) -> str:
    if not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable():
        cause = f"a name has 1 to {MAX_NAME_CHARS} printable characters"
        raise UniformError(Code.BAD_VALUE, cause, spelling)
    return name


@rule
def table(first: str, *others: str) -> str:
    """`orders.fifo` is one name even in the database `orders`. So are the names of MySQL's own
    tables, or a tool's look at `information_schema.tables` could pop from `tables`."""
    if not others:
        return first
    whole, rest = _checked(".".join((first, *others)), first), ".".join(others)
    is_reserved = rest in ("fifo", "DUAL") or rest.startswith(("@", "$"))
    return whole if is_reserved or first.lower() in _MYSQL_SCHEMAS else DottedName.of(first, rest)


@rule
def marked_table(mark: str, *parts: str) -> str:
    """`@t` is a table's buffer, and `$record` and its like are for a CaseQuery."""
    return mark + ".".join(parts)


@rule
def word(spelling: str) -> str:
    return spelling


@rule
def sequence(*children: Any) -> tuple[Any, ...]:
    return children


@rule
def present() -> bool:
    return True


def text_of(value: Value, what: str) -> str:
    if not isinstance(value, str):
        raise UniformError(Code.BAD_VALUE, f"{what} must be text, not {brief(to_text(value))}")
    return value
