"""SHOW, SET, transactions and the system commands."""

from itertools import chain
from typing import TypeAlias

from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.limits import MAX_DURATION_MS
from uniform.grammar.parsing.rules.registry import rule
from uniform.grammar.parsing.rules.words import text_of
from uniform.grammar.values import Fields, Value, duration_ms, whole_number

Assignment: TypeAlias = tuple[str, ex.Operand | None]

TOPICS = (
    *("TABLES", "FULL TABLES", "INDEXES", "COLUMNS", "LANES", "PROCS", "WORKERS", "SERVERS"),
    *("USERS", "PARTITIONS", "CONNECTIONS", "VARIABLES", "METADATA", "STATUS", "DATABASES"),
    *("WARNINGS", "ACTORS", "PLAYBOOK", "NODES", "ALERTS", "GROUPS", "KEYS"),
)
_OF_A_TABLE = ("COLUMNS", "LANES", "PARTITIONS", "KEYS")
_SYNONYMS = {
    "INDEX": "KEYS",
    "FIELDS": "COLUMNS",
    "SCHEMAS": "DATABASES",
    "PROCESSLIST": "CONNECTIONS",
    "FULL PROCESSLIST": "CONNECTIONS",
    "FULL COLUMNS": "COLUMNS",
}
_READ_ONLY = "transaction_read_only"
_ISOLATION_LEVELS = ("READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")


@rule
def show(*children: Value) -> st.Statement:
    *words, table, like = children
    typed = " ".join(map(str, words)).upper().removeprefix("GLOBAL ").removeprefix("SESSION ")
    topic = _SYNONYMS.get(typed, typed)
    topic = "INDEXES" if topic == "KEYS" and table is None else topic
    if topic not in TOPICS:
        advice = hint(topic, TOPICS) or f"; use one of {', '.join(TOPICS)}"
        raise UniformError(Code.SYNTAX, f"cannot show {brief(typed)}{advice}", str(words[0]))
    if topic in _OF_A_TABLE and table is None:
        raise UniformError(Code.SYNTAX, f"SHOW {topic} needs FROM and a table")
    if table is not None and topic not in (*_OF_A_TABLE, "INDEXES", "TABLES", "FULL TABLES"):
        raise UniformError(Code.SYNTAX, f"SHOW {topic} takes no FROM", "FROM")
    pattern = None if like is None else text_of(like, "a LIKE pattern")
    # After TABLES, FROM names a database, and every database holds the same tables.
    return st.Show(
        topic, pattern, table if isinstance(table, str) and "TABLES" not in topic else None
    )


@rule
def show_create_table(table: str) -> st.ShowCreateTable:
    return st.ShowCreateTable(table)


@rule
def assign(*assignments: Assignment | list[Assignment] | None) -> st.Set:
    groups = (each if isinstance(each, list) else [each] for each in assignments if each)
    return st.Set(tuple(chain.from_iterable(groups)))


@rule
def assignment(target: str, symbol: str, value: ex.Operand) -> Assignment:
    if symbol not in ("=", ":="):
        raise UniformError(Code.SYNTAX, f"expected =, not {symbol}", symbol)
    name = target.lower().removeprefix("@@").removeprefix("session.").removeprefix("local.")
    if isinstance(value, ex.Column) and value.path is None:
        return name, None if value.name.upper() == "DEFAULT" else ex.Constant(value.name)
    return name, value


@rule
def plain_assignment(target: str, value: Value, collation: Value) -> list[Assignment]:
    name = "names" if target.upper() == "CHARSET" else target.lower()
    if collation is None:
        return [(name, ex.Constant(value))]
    if name != "names":
        raise UniformError(Code.SYNTAX, "COLLATE goes only with SET NAMES", "COLLATE")
    return [(name, ex.Constant(value)), ("collation_connection", ex.Constant(collation))]


@rule
def character_set(value: Value) -> Assignment:
    return "names", ex.Constant(value)


@rule
def trait(*words: str) -> Assignment | None:
    text = " ".join(words).upper()
    level = text.removeprefix("ISOLATION LEVEL ")
    if level != text and level in _ISOLATION_LEVELS:
        return "transaction_isolation", ex.Constant(level.replace(" ", "-"))
    if text in ("READ ONLY", "READ WRITE"):
        return _READ_ONLY, ex.Constant(int(text == "READ ONLY"))
    if text != "WITH CONSISTENT SNAPSHOT":
        raise UniformError(Code.SYNTAX, f"a transaction cannot be {brief(text)}", words[0])
    return None


@rule
def assign_for_one(*traits: Assignment | None) -> st.Set:
    if (_READ_ONLY, ex.Constant(1)) in traits:
        cause = "one transaction cannot be READ ONLY, because SELECT removes rows; use PEEK"
        raise UniformError(Code.UNSUPPORTED, f"{cause}, or SET SESSION TRANSACTION", "READ")
    return assign(*(each for each in traits if each and each[0] != _READ_ONLY))


@rule
def begin(*traits: Assignment | None) -> st.Begin:
    assign_for_one(*traits)
    return st.Begin()


@rule
def commit() -> st.Commit:
    return st.Commit()


@rule
def rollback(savepoint: str | None) -> st.Rollback:
    return st.Rollback(savepoint)


@rule
def savepoint(name: str) -> st.Savepoint:
    return st.Savepoint(name)


@rule
def release_savepoint(name: str) -> st.ReleaseSavepoint:
    return st.ReleaseSavepoint(name)


@rule
def set_metadata(metadata: Fields) -> st.SetMetadata:
    return st.SetMetadata(metadata)


@rule
def with_metadata(metadata: Fields, statement: st.Statement) -> st.WithMetadata:
    return st.WithMetadata(metadata, statement)


@rule
def use(database: str) -> st.Use:
    return st.Use(database)


@rule
def drop_connection(target: Value) -> st.Kill:
    if isinstance(target, str) and ":" in target:
        return st.Kill(target)
    return st.Kill(whole_number(target, "a connection id"))


@rule
def kill_query(target: Value) -> st.Kill:
    return st.Kill(drop_connection(target).connection, query_only=True)


@rule
def inspect_actor(actor: Value) -> st.InspectActor:
    return st.InspectActor(
        actor if isinstance(actor, str) else whole_number(actor, "an actor's id")
    )


@rule
def trace_actor(actor: Value, ms: Value = 1000) -> st.TraceActor:
    return st.TraceActor(inspect_actor(actor).actor, duration_ms(ms, "TRACE's time") / 1e3)


@rule
def sleep(ms: Value) -> st.Pause:
    return st.Pause(duration_ms(ms, "SLEEP") / 1e3)


@rule
def nanosleep(ns: Value) -> st.Pause:
    return st.Pause(whole_number(ns, "NSLEEP", most=MAX_DURATION_MS * 10**6) / 1e9)


@rule
def ping() -> st.Ping:
    return st.Ping()


@rule
def version() -> st.Version:
    return st.Version()


@rule
def step_down() -> st.StepDown:
    return st.StepDown()


@rule
def shutdown() -> st.Shutdown:
    return st.Shutdown()


@rule
def leave() -> st.Quit:
    return st.Quit()


@rule
def nothing() -> st.Nothing:
    return st.Nothing()
