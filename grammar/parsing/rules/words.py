"""Names, and the small rules that others share."""

from typing import Any

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import MAX_NAME_CHARS
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.values import Value, to_text

_MYSQL_SCHEMAS = {"information_schema", "performance_schema", "mysql", "sys"}


@rule
def name(spelling: str) -> str:
    text = spelling[1:-1].replace("``", "`") if spelling[0] == "`" else spelling
    if not 0 < len(text) <= MAX_NAME_CHARS or not text.isprintable():
        cause = f"a name has 1 to {MAX_NAME_CHARS} printable characters"
        raise UniformError(Code.BAD_VALUE, cause, spelling)
    return text


@rule
def table(*parts: str) -> str:
    """Every database name leads to the same tables, but a tool's look at MySQL's must not pop.
    `orders.fifo` is one name."""
    if len(parts) == 2 and parts[0].lower() in _MYSQL_SCHEMAS:
        raise UniformError(Code.NO_TABLE, f"Table '{'.'.join(parts)}' doesn't exist", parts[0])
    return ".".join(parts) if parts[1:] == ("fifo",) else parts[-1]


@rule
def marked_table(mark: str, name: str) -> str:
    """`@t` is a table's buffer, and `$record` and its like are for a CaseQuery."""
    return mark + name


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
