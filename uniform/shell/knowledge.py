"""HELP, and what completion knows of the language."""

import re
from collections.abc import Iterator

from uniform.grammar import definitions
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import UniformError, hint
from uniform.grammar.options.base import options_of
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.scripts import ScriptSplitter
from uniform.grammar.statements import Alter, without_metadata
from uniform.grammar.values import to_json

KINDS_OF = {kind.upper(): types for kind, types in definitions.SCHEMAS.items() if "" not in types}
SCHEMAS = {
    name or kind.upper(): schema
    for kind, types in definitions.SCHEMAS.items()
    for name, schema in types.items()
    if kind is not Kind.VARIABLE
}
_SECRET_OPTIONS = "|".join(
    name
    for schema in SCHEMAS.values()
    for name, each in options_of(schema).items()
    if each.is_hidden
)
_REFERENCE = r"""\{\s*["']?(?:Env|File)\b"""
_SECRET_AS_TEXT = re.compile(rf"""(?i)\b(?:{_SECRET_OPTIONS})["']?\s*:(?!\s*{_REFERENCE})""")

TOPICS = {
    "SELECT": """SELECT columns FROM t [WHERE c] [LIMIT [o,] n] [LEASE ms] [WAIT ms]
REMOVES the rows that it returns, and without LIMIT all that match. PEEK takes the same form and
removes nothing. Also: RPOP t [n], LLEN t, SELECT COUNT(*), DELETE FROM t, TRUNCATE t, EXPLAIN.
PEEK t shows the first few. With u_state in its WHERE, it sees delayed and leased rows too.""",
    "UPDATE": """UPDATE t SET col = value, ... [WHERE c] [LIMIT n]
Edits rows in place. Setting u_run_at or u_priority reschedules them.""",
    "BEGIN": """BEGIN    COMMIT    ROLLBACK
The pops, inserts and ACKs between them take effect together, or not at all.""",
    "INSERT": """INSERT [IGNORE] INTO t (a, b) VALUES (1, 'x'), ...
RPUSH t '{"a": 1}' ...""",
    "LEASE": """SELECT ... LEASE ms hides rows, and gives each a u_receipt.
ACK t 'receipt', ...    EXTEND t 'receipt' ms
NACK t 'receipt' [DELAY ms] [ERROR 'why']    NACK t 'receipt' UNTRIED""",
    "REDRIVE": """REDRIVE dead [TO t] [WHERE c] [LIMIT n]
Moves dead letters back, each to its u_source unless TO says where.""",
    "SHOW": """SHOW TABLES | INDEXES | PROCS | WORKERS | SERVERS | USERS | CONNECTIONS | ACTORS
SHOW ALERTS | STATUS | VARIABLES | PLAYBOOK | NODES | GROUPS
SHOW LANES | PARTITIONS | COLUMNS FROM t
Add LIKE 'pattern' to choose by name.""",
    "ACTOR": """SHOW ACTORS    INSPECT ACTOR name    TRACE ACTOR name [ms]
In this shell, top is a live view, and trace name follows an actor's messages.""",
    "TABLE": "CREATE TABLE t [(options)]    ALTER TABLE t (options)    DROP TABLE t",
    "INDEX": "CREATE INDEX i (options)    DROP INDEX i",
    "USER": "CREATE USER u (options)    ALTER USER u (options)    DROP USER u",
    "PROC": "CREATE PROC kind p (options)    ALTER PROC p (options)    DROP PROC p",
    "WORKER": """START WORKER class w (options)    ALTER WORKER w (options)
PAUSE | RESUME | DROP WORKER w""",
    "NODES": """SHOW NODES    STEP DOWN
Lists a cluster's nodes; and has its leader hand over to a standby.""",
    "RELOAD": """RELOAD    EXPLAIN RELOAD
Applies what was edited in the playbook, or only lists it. Other live changes stay.""",
    "SERVER": "CREATE SERVER protocol s (options)    ALTER SERVER s (options)    DROP SERVER s",
}
_SAME_AS = {
    **dict.fromkeys(("PEEK", "RPOP", "LPOP", "LLEN", "DELETE", "TRUNCATE", "EXPLAIN"), "SELECT"),
    **dict.fromkeys(("RPUSH", "LPUSH"), "INSERT"),
    **dict.fromkeys(("ACK", "NACK", "EXTEND"), "LEASE"),
    **dict.fromkeys(("TOP", "TRACE", "INSPECT"), "ACTOR"),
    **dict.fromkeys(("START", "PAUSE", "RESUME"), "WORKER"),
    **dict.fromkeys(("COMMIT", "ROLLBACK"), "BEGIN"),
    "INDEXES": "INDEX",
    "STEP": "NODES",
}


def may_hold_a_secret(text: str) -> bool:
    """So may whatever does not parse, such as a login or a misspelt Password."""
    splitter = ScriptSplitter("")
    try:
        for passage in (*splitter.feed(text), *splitter.finish()):
            # An ALTER's names are checked only when it runs.
            statement = without_metadata(parse(passage.text))
            if isinstance(statement, Alter) and _may_alter_a_secret(statement):
                return True
    except UniformError:
        return True
    return bool(_SECRET_AS_TEXT.search(text))


def _may_alter_a_secret(alter: Alter) -> bool:
    return alter.kind is Kind.USER or (
        alter.kind is Kind.WORKER and alter.changes.keys() != {"Paused"}
    )


def help_on(words: str) -> str:
    if not words:
        return (
            "End a statement with ; and leave with Ctrl-D. Tab completes. SELECT removes rows.\n"
            f"top is a live view, and trace NAME follows an actor.\nHELP {' | '.join(TOPICS)}"
        )
    for word in reversed(words.upper().split()):
        for topic in (_SAME_AS.get(word, word), word.removesuffix("S")):
            if topic in TOPICS or topic in SCHEMAS:
                return "\n".join(_lines_on(topic))
    return f"There is no help on that{hint(words, [*TOPICS, *SCHEMAS]) or '; try HELP alone.'}"


def _lines_on(topic: str) -> Iterator[str]:
    yield TOPICS.get(topic) or next(TOPICS[what] for what in KINDS_OF if topic in KINDS_OF[what])
    if topic in KINDS_OF:
        yield f"For options, HELP {' | '.join(KINDS_OF[topic])}"
    for name, option in options_of(SCHEMAS[topic]).items() if topic in SCHEMAS else ():
        shown = "required" if option.is_required else to_json(option.default).decode()
        yield f"  {name:22} {shown:12} {option.description}"
