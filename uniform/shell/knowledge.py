"""HELP, and what completion knows of the language."""

import re
from collections.abc import Iterator

import msgspec

from uniform.grammar.errors import UniformError, hint
from uniform.grammar.options.base import Options, is_hidden
from uniform.grammar.options.procs import KINDS
from uniform.grammar.options.servers import SERVER_OPTIONS
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.options.users import UserOptions
from uniform.grammar.options.worker_classes import CLASSES
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.scripts import ScriptSplitter
from uniform.grammar.statements import AlterUser, without_metadata
from uniform.grammar.values import to_json

KINDS_OF: dict[str, dict[str, type[Options]]] = {
    "PROC": {name: kind.options for name, kind in KINDS.items()},
    "WORKER": {**CLASSES},
    "SERVER": {**SERVER_OPTIONS},
}
SCHEMAS: dict[str, type[Options]] = {
    "TABLE": TableOptions,
    "INDEX": IndexOptions,
    "USER": UserOptions,
    **{name: schema for kinds in KINDS_OF.values() for name, schema in kinds.items()},
}
_SECRET_OPTIONS = "|".join(
    field.encode_name
    for schema in SCHEMAS.values()
    for field in msgspec.structs.fields(schema)
    if is_hidden(field.type)
)
_REFERENCE = r"""\{\s*["']?(?:Env|File)\b"""
_SECRET_AS_TEXT = re.compile(rf"""(?i)\b(?:{_SECRET_OPTIONS})["']?\s*:(?!\s*{_REFERENCE})""")

TOPICS = {
    "SELECT": """SELECT columns FROM t [WHERE c] [LIMIT [o,] n] [LEASE ms] [WAIT ms]
REMOVES the rows that it returns, and without LIMIT all that match. PEEK takes the same form and
removes nothing. Also: RPOP t [n], LLEN t, SELECT COUNT(*), DELETE FROM t, TRUNCATE t, EXPLAIN.""",
    "INSERT": """INSERT INTO t (a, b) VALUES (1, 'x'), ...
RPUSH t '{"a": 1}' ...""",
    "LEASE": """SELECT ... LEASE ms hides rows, and gives each a u_receipt.
ACK t 'receipt', ...    NACK t 'receipt' [DELAY ms | UNTRIED]    EXTEND t 'receipt' ms""",
    "REDRIVE": """REDRIVE dead [TO t] [WHERE c] [LIMIT n]
Moves dead letters back, each to its u_source unless TO says where.""",
    "SHOW": """SHOW TABLES | INDEXES | PROCS | WORKERS | SERVERS | USERS | CONNECTIONS | ACTORS
SHOW STATUS | VARIABLES | PLAYBOOK    SHOW LANES | PARTITIONS | COLUMNS FROM t
Add LIKE 'pattern' to choose by name.""",
    "ACTOR": """SHOW ACTORS    INSPECT ACTOR name    TRACE ACTOR name [ms]
In this shell, top is a live view, and trace name follows an actor's messages.""",
    "TABLE": "CREATE TABLE t [(options)]    ALTER TABLE t (options)    DROP TABLE t",
    "INDEX": "CREATE INDEX i (options)    DROP INDEX i",
    "USER": "CREATE USER u (options)    ALTER USER u (options)    DROP USER u",
    "PROC": "CREATE PROC kind p (options)    ALTER PROC p (options)    DROP PROC p",
    "WORKER": "START WORKER class w (options)    PAUSE | RESUME | DROP WORKER w",
    "SERVER": "CREATE SERVER protocol s (options)    ALTER SERVER s (options)    DROP SERVER s",
}
_SAME_AS = {
    **dict.fromkeys(("PEEK", "RPOP", "LPOP", "LLEN", "DELETE", "TRUNCATE", "EXPLAIN"), "SELECT"),
    **dict.fromkeys(("RPUSH", "LPUSH"), "INSERT"),
    **dict.fromkeys(("ACK", "NACK", "EXTEND"), "LEASE"),
    **dict.fromkeys(("TOP", "TRACE", "INSPECT"), "ACTOR"),
    **dict.fromkeys(("START", "PAUSE", "RESUME"), "WORKER"),
    "INDEXES": "INDEX",
}


def may_hold_a_secret(text: str) -> bool:
    """So may whatever does not parse, such as a login or a misspelt Password."""
    splitter = ScriptSplitter("")
    try:
        for passage in (*splitter.feed(text), *splitter.finish()):
            # An ALTER's names are checked only when it runs.
            if isinstance(without_metadata(parse(passage.text)), AlterUser):
                return True
    except UniformError:
        return True
    return bool(_SECRET_AS_TEXT.search(text))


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
    for field in msgspec.structs.fields(SCHEMAS[topic]) if topic in SCHEMAS else ():
        default = {} if field.default_factory is dict else field.default
        shown = "required" if field.required else to_json(default).decode()
        yield f"  {field.encode_name:22} {shown:12} {field.type.__metadata__[0].description}"
