"""CREATE TABLE with a column list, and indexes as MySQL spells them.

Whatever would change what is stored is either honoured or refused.
"""

import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.column_types import TYPE, Family, quoted, read_type
from uniform.grammar.formats.declarations import NOW, UUID, Declaration
from uniform.grammar.functions import Evaluator
from uniform.grammar.parsing.rules.definitions import create_index, create_table
from uniform.grammar.parsing.rules.inserts import names
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.values import (
    UNREADABLE_JSON,
    Fields,
    Value,
    from_json,
    to_text,
    whole_number,
    wrapped_bytes,
)

# Whoever sends a column list is a tool, which has no way to give a Size.
_ROOMY = 1_000_000
_ENGINES = ("innodb", "memory", "myisam", "aria")
_FUNCTIONS = {"NOW": NOW, "CURRENT_TIMESTAMP": NOW, "UUID": UUID}


class _Trait(NamedTuple):
    """Something that is said of a column or of a table."""

    name: str
    value: Any = None


class _Column(NamedTuple):
    declaration: Declaration
    keys: list[st.TableKey]


@rule
def column_type(word: str, *sizes: Value) -> str:
    listed = ",".join(quoted(size) if isinstance(size, str) else to_text(size) for size in sizes)
    spelling = word.lower() + (f"({listed})" if sizes else "")
    if not re.fullmatch(TYPE, spelling):
        raise UniformError(Code.SYNTAX, f"{brief(spelling)} is not a column type", word)
    return spelling


@rule
def flag(*words: str) -> _Trait:
    return _Trait(words[0].upper())


@rule
def nullable(no: str | None, value: Value) -> _Trait:
    if value is not None:
        raise UniformError(Code.SYNTAX, "expected NULL or NOT NULL; a default needs DEFAULT")
    return _Trait("NOT NULL" if no else "NULL")


@rule
def default_value(value: Value) -> _Trait:
    return _Trait("DEFAULT", ex.Constant(value))


@rule
def default_expression(operand: ex.Operand) -> _Trait:
    return _Trait("DEFAULT", operand)


@rule
def default_function(name: str, *_precision: Value) -> _Trait:
    return _Trait("DEFAULT", ex.Call(name, ()))


@rule
def check(*name_and_condition: Any) -> _Trait:
    return _Trait("CHECK", name_and_condition[-1])


@rule
def comment(text: Value) -> _Trait:
    return _Trait("COMMENT", text)


@rule
def encoding(name: Value) -> _Trait:
    if to_text(name).lower() not in ("utf8mb4", "utf8mb3", "utf8"):
        raise _unsupported(f"text is always UTF-8, and not {brief(name)}", to_text(name))
    return _Trait("CHARSET")


@rule
def collation(name: Value) -> _Trait:
    if not re.fullmatch(r"utf8\w*_bin", to_text(name).lower()):
        cause = f"text always compares as utf8mb4_bin, and not as {brief(name)}"
        raise _unsupported(cause, to_text(name))
    return _Trait("COLLATE")


@rule
def table_trait(word: str, symbol: str | None, value: Value) -> _Trait:
    name = word.upper()
    if symbol not in (None, "="):
        raise UniformError(Code.SYNTAX, f"expected =, not {symbol}", symbol)
    if name in ("CHARSET", "COLLATE"):
        return encoding(value) if name == "CHARSET" else collation(value)
    if name in ("AUTO_INCREMENT", "MAX_ROWS"):
        return _Trait(name, whole_number(value, name, 1, 2**63 - 1))
    if name == "COMMENT" or (name == "ENGINE" and to_text(value).lower() in _ENGINES):
        return _Trait(name, value)
    raise _unsupported(f"{brief(word)} {brief(value)} is not supported for a queue", word)


@rule
def table_encoding(_symbol: str | None, value: Value) -> _Trait:
    return encoding(value)


@rule
def column_definition(name: str, spelling: str, *traits: _Trait) -> _Column:
    said = dict(traits)
    column = Declaration(
        name,
        read_type(spelling + " unsigned" * ("UNSIGNED" in said)),
        "NOT NULL" in said,
        first_id=int("AUTO_INCREMENT" in said),
    )
    for trait in traits:
        if trait.name == "CHECK":
            _require_implied(trait.value, [column])
    keys = [
        st.TableKey(name, "", True, kind == "PRIMARY")
        for kind in ("PRIMARY", "UNIQUE")
        if kind in said
    ]
    return _Column(_with_default(column, said["DEFAULT"]) if "DEFAULT" in said else column, keys)


def _with_default(column: Declaration, default: ex.Operand) -> Declaration:
    if column.first_id:
        raise _unsupported(f"{column.name} cannot have both AUTO_INCREMENT and DEFAULT", "DEFAULT")
    if isinstance(default, (ex.Call, ex.Column)) and default.name.upper() in _FUNCTIONS:
        return replace(column, function=_FUNCTIONS[default.name.upper()])
    try:
        value = Evaluator().value_of(default)
    except UniformError as refusal:
        cause = f"a default is a constant, {NOW} or UUID(): {refusal.cause}"
        raise _unsupported(cause, "DEFAULT") from None
    if wrapped_bytes(value):
        raise _unsupported("a default cannot be bytes that are not UTF-8", "DEFAULT")
    if isinstance(value, bool) and column.type.family is not Family.JSON:
        value = int(value)
    return column if value is None else replace(column, default=to_text(value))


def _require_implied(condition: ex.Condition, columns: list[Declaration]) -> None:
    """Django gives each unsigned column a check that its type makes anyway."""
    unsigned = (ex.Column(each.name) for each in columns if each.type.is_unsigned)
    if condition not in [ex.Compare(">=", each, ex.Constant(0)) for each in unsigned]:
        raise _unsupported("CHECK is not supported: rows would be stored without it", "CHECK")


@rule
def primary_key(_constraint: str | None, _name: str | None, keys: tuple[str, ...]) -> st.TableKey:
    return replace(unique_key(None, None, keys), is_primary=True)


@rule
def unique_key(constraint: str | None, name: str | None, keys: tuple[str, ...]) -> st.TableKey:
    if len(keys) > 1:
        cause = "a unique key has one column; add a column that joins these, and make that unique"
        raise _unsupported(cause, keys[1])
    return st.TableKey(keys[0], name or constraint or "", is_unique=True)


@rule
def plain_key(name: str | None, keys: tuple[str, ...]) -> st.TableKey:
    """An index never changes a result, so that of the first column will do."""
    return st.TableKey(keys[0], name or "")


@rule
def declare_table(
    if_absent: bool | None,
    name: str,
    elements: tuple[_Column | st.TableKey | _Trait, ...],
    traits: tuple[_Trait, ...],
    block: Fields | None,
) -> st.Create:
    said = dict(traits)
    declared = [each.declaration for each in elements if isinstance(each, _Column)]
    columns = dict(zip(names(*(each.name for each in declared)), declared))
    keys: list[st.TableKey] = []
    for element in elements:
        if isinstance(element, _Trait):
            _require_implied(element.value, declared)
        else:
            keys += element.keys if isinstance(element, _Column) else [element]
    for key in keys:
        if key.column not in columns:
            cause = f"a key is on {brief(key.column)}, which is not among the columns"
            raise UniformError(Code.BAD_VALUE, cause, key.column)
        if key.is_primary:
            columns[key.column] = replace(columns[key.column], is_required=True)
    if sum(key.is_primary for key in keys) > 1:
        raise UniformError(Code.BAD_VALUE, "a table has one PRIMARY KEY", "PRIMARY")
    first_id = said.get("AUTO_INCREMENT", 1)
    spelt: Fields = {
        each.name: replace(each, first_id=each.first_id and first_id).spelt()
        for each in columns.values()
    }
    given = create_table(None, name, _options_in(said.get("COMMENT")) | (block or {})).spec.block
    options = {"Size": said.get("MAX_ROWS", _ROOMY), **given, "Columns": spelt}
    return replace(create_table(if_absent, name, options), keys=tuple(dict.fromkeys(keys)))


def _options_in(comment: Value) -> Fields:
    """SHOW CREATE TABLE gives the options as a comment, and they must not be lost with it."""
    try:
        options = from_json(to_text(comment))
    except UNREADABLE_JSON:
        return {}
    return options if isinstance(options, dict) and "Size" in options else {}


@rule
def add_to_table(table: str, element: _Column | st.TableKey | _Trait) -> st.Create:
    if not isinstance(element, st.TableKey) or element.is_primary:
        cause = "ALTER TABLE adds only indexes, since rows that are queued would not be checked"
        raise _unsupported(f"{cause}; for rows yet to come, change the option Columns", "ADD")
    return _index(None, element.name or f"{table}_{element.column}", table, element)


@rule
def index_on(if_absent: bool | None, name: str, table: str, keys: tuple[str, ...]) -> st.Create:
    return _index(if_absent, name, table, plain_key(name, keys))


@rule
def unique_index_on(
    if_absent: bool | None, name: str, table: str, keys: tuple[str, ...]
) -> st.Create:
    return _index(if_absent, name, table, unique_key(None, name, keys))


def _index(if_absent: bool | None, name: str, table: str, key: st.TableKey) -> st.Create:
    return create_index(if_absent, name, key.options_on(str(table)))


def _unsupported(cause: str, about: str) -> UniformError:
    return UniformError(Code.UNSUPPORTED, cause, about)
