"""A session's variables. MySQL's are here because its drivers read and set them unasked."""

from collections.abc import Callable
from typing import TypeAlias

from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.formats.times import session_zone
from uniform.grammar.limits import MAX_USER_VARIABLES, MAX_VARIABLE_CHARS
from uniform.grammar.values import Fields, Value, to_text, whole_number
from uniform.grammar.version import VERSION

Check: TypeAlias = Callable[[Value, str], Value]

MYSQL_VERSION = f"8.0.36-Uniform-{VERSION}"
NO_LIMIT = 2**64 - 1
_YEAR_SECONDS = 365 * 24 * 3600
# The character sets under which a client takes UTF-8 as it is.
_CHARSETS = ("utf8mb4", "utf8mb3", "utf8", "binary")
# These modes concern things that Uniform lacks, or what it refuses in any mode. Any other mode of
# MySQL or MariaDB would change how a statement is read, or what it stores.
_HARMLESS_MODES = (
    *("ALLOW_INVALID_DATES", "ERROR_FOR_DIVISION_BY_ZERO", "IGNORE_SPACE", "NO_AUTO_CREATE_USER"),
    *("NO_AUTO_VALUE_ON_ZERO", "NO_DIR_IN_CREATE", "NO_ENGINE_SUBSTITUTION", "NO_ZERO_DATE"),
    *("NO_UNSIGNED_SUBTRACTION", "NO_ZERO_IN_DATE", "ONLY_FULL_GROUP_BY", "PIPES_AS_CONCAT"),
    *("PAD_CHAR_TO_FULL_LENGTH", "REAL_AS_FLOAT", "SIMULTANEOUS_ASSIGNMENT", "STRICT_ALL_TABLES"),
    *("STRICT_TRANS_TABLES", "TIME_ROUND_FRACTIONAL", "TRADITIONAL"),
)


def one_of(value: Value, name: str, *choices: str) -> str:
    text = to_text(value).lower()
    if text not in choices:
        cause = f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not {brief(text)}"
        raise UniformError(Code.BAD_VALUE, cause, text)
    return text


def switch(value: Value, name: str) -> int:
    text = to_text(value).lower()
    spelt = {"1": "on", "true": "on", "0": "off", "false": "off"}.get(text, text)
    return int(one_of(spelt, name, "on", "off") == "on")


def _charset(value: Value, name: str) -> Value:
    return one_of(value, name, *_CHARSETS)


def _results_charset(value: Value, name: str) -> Value:
    """NULL asks for no conversion."""
    return None if value is None else _charset(value, name)


def _collation(value: Value, name: str) -> Value:
    """In MySQL, to name a collation is also to choose its character set."""
    text = to_text(value).lower()
    _charset(text.partition("_")[0], f"the character set of {name}")
    return text


def _sql_mode(value: Value, name: str) -> Value:
    modes = [mode.strip() for mode in to_text(value).upper().split(",") if mode.strip()]
    for mode in modes:
        if mode not in _HARMLESS_MODES:
            raise UniformError(Code.UNSUPPORTED, f"sql_mode {brief(mode)} is not supported", mode)
    return ",".join(dict.fromkeys(modes))


def _time_zone(value: Value, name: str) -> Value:
    session_zone(text := to_text(value))
    return text


def _isolation(value: Value, name: str) -> Value:
    levels = ("read-uncommitted", "read-committed", "repeatable-read", "serializable")
    return one_of(value, name, *levels).upper()


def _seconds(value: Value, name: str) -> Value:
    return whole_number(value, name, 1, _YEAR_SECONDS)


_SETTABLE: dict[str, tuple[Value, Check]] = {
    "autocommit": (1, switch),
    "sql_select_limit": (NO_LIMIT, whole_number),
    "wait_timeout": (_YEAR_SECONDS, _seconds),
    "whole_rows": (0, switch),
    "transaction_read_only": (0, switch),
    "time_zone": ("+00:00", _time_zone),
    "character_set_client": ("utf8mb4", _charset),
    "character_set_connection": ("utf8mb4", _charset),
    "character_set_results": ("utf8mb4", _results_charset),
    "character_set_server": ("utf8mb4", _charset),
    # The rest govern things that Uniform does not have. As in MySQL, a column's own collation,
    # which here is always binary, outranks the connection's.
    "sql_mode": ("STRICT_TRANS_TABLES", _sql_mode),
    "collation_connection": ("utf8mb4_bin", _collation),
    "collation_server": ("utf8mb4_bin", _collation),
    "transaction_isolation": ("READ-COMMITTED", _isolation),
    "foreign_key_checks": (1, switch),
    "sql_auto_is_null": (0, switch),
    "net_read_timeout": (30, _seconds),
    "net_write_timeout": (60, _seconds),
}
_FIXED: Fields = {
    "auto_increment_increment": 1,
    "character_set_database": "utf8mb4",
    "collation_database": "utf8mb4_bin",
    "default_storage_engine": "MEMORY",
    "init_connect": "",
    "interactive_timeout": _YEAR_SECONDS,
    "license": "",
    "lower_case_table_names": 0,
    "max_allowed_packet": 0,
    "net_buffer_length": 16384,
    "performance_schema": 0,
    "protocol_version": 10,
    "query_cache_size": 0,
    "query_cache_type": "OFF",
    "read_only": 0,
    "system_time_zone": "UTC",
    "version": MYSQL_VERSION,
    "version_comment": "Uniform, where every SELECT is a pop",
}
DEFAULTS = _FIXED | {name: default for name, (default, _) in _SETTABLE.items()}
OLD_NAMES = {"tx_isolation": "transaction_isolation", "tx_read_only": "transaction_read_only"}


def assigned(variables: Fields, name: str, value: Value) -> Fields:
    """The variables, with one more checked and set."""
    if len(to_text(value)) > MAX_VARIABLE_CHARS:
        raise UniformError(Code.TOO_LARGE, f"a variable holds {MAX_VARIABLE_CHARS} characters")
    if name.startswith("@"):
        if name not in variables and sum(key[0] == "@" for key in variables) >= MAX_USER_VARIABLES:
            raise UniformError(Code.TOO_LARGE, f"a session has {MAX_USER_VARIABLES} variables")
        return variables | {name: value}
    if name == "names":
        sides = ("client", "connection", "results")
        return variables | {f"character_set_{side}": _charset(value, "NAMES") for side in sides}
    if name in _FIXED:
        raise UniformError(Code.BAD_VALUE, f"variable {name} is read-only", name)
    if name not in _SETTABLE:
        raise unknown_variable(name)
    return variables | {name: _SETTABLE[name][1](value, name)}


def unknown_variable(name: str) -> UniformError:
    known = [*DEFAULTS, "LOG_LEVEL", "LOG_DEST", "SELECT_CACHE", "ROLE"]
    return UniformError(
        Code.NO_VARIABLE, f"unknown variable {brief(name)}{hint(name, known)}", name
    )
