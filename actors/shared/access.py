"""Who may do what. Every statement of every session passes through `Grant.check`."""

import re
from collections.abc import Mapping
from enum import IntFlag
from fnmatch import translate

from uniform.actors.messages import requests as msg
from uniform.actors.messages import streams
from uniform.actors.messages.lists import DeleteKey, FindValue, KeyType, RemoveValue
from uniform.actors.shared.directory import Directory
from uniform.grammar import statements as st
from uniform.grammar.definitions import VARIABLES
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.buffers import table_in


class Right(IntFlag):
    # Every role has this one: to know that a table is there, and how long it is.
    SEE = 1
    READ = 2
    WRITE = 4
    ADMIN = 8
    BOTH = 6
    # To look at rows. READ is to take them.
    PEEK = 16


ROLES = {
    "admin": Right.SEE | Right.PEEK | Right.BOTH | Right.ADMIN,
    "readwrite": Right.SEE | Right.PEEK | Right.BOTH,
    "write": Right.SEE | Right.WRITE,
    "read": Right.SEE | Right.PEEK | Right.READ,
    "peek": Right.SEE | Right.PEEK,
}
# What is not listed needs an admin.
_NEEDS: dict[type, Right] = {
    **dict.fromkeys((st.Insert, st.InsertIgnore, msg.Append, msg.MoveIn), Right.WRITE),
    **dict.fromkeys((st.Range, st.Count, st.Explain, st.Describe), Right.PEEK),
    **dict.fromkeys((st.Select, st.Ack, st.Nack, st.Extend, msg.ChangeVisibility), Right.READ),
    **dict.fromkeys((st.ShowCreateTable, st.ShowLanes, st.ShowPartitions), Right.PEEK),
    **dict.fromkeys((st.Delete, st.Update, st.Truncate, st.Redrive, msg.Reserve), Right.BOTH),
    **dict.fromkeys((msg.TableStatus, KeyType, streams.CountEntries), Right.SEE),
    **dict.fromkeys((FindValue, streams.ReadRange, streams.ListPending), Right.PEEK),
    **dict.fromkeys((streams.AckEntries, streams.ClaimEntries, streams.AddConsumer), Right.READ),
    **dict.fromkeys(
        (RemoveValue, DeleteKey, streams.DeleteEntries, streams.TrimStream), Right.BOTH
    ),
    streams.DescribeGroup: Right.PEEK,
    streams.RemoveConsumer: Right.READ,
    st.InsertComputed: Right.WRITE,
}
_VERBS = {Right.BOTH: "read and write", Right.ADMIN: "administer", Right.PEEK: "read"}
_ABOUT_THE_SESSION = (
    *(st.Evaluate, st.SetMetadata, st.WithMetadata, st.Use, st.Begin, st.Commit, st.Rollback),
    *(st.Pause, st.Ping, st.Version, st.Quit, st.Nothing, st.Savepoint, st.ReleaseSavepoint),
)
# For each topic that lists tables, the column that names one.
_TABLE_COLUMNS = {"TABLES": "Name", "FULL TABLES": "Name", "INDEXES": "Table"}
_OPEN_TOPICS = (
    *_TABLE_COLUMNS,
    *("COLUMNS", "LANES", "PARTITIONS", "VARIABLES", "METADATA", "STATUS", "DATABASES", "WARNINGS"),
    *("NODES", "ALERTS", "GROUPS", "KEYS"),
)
# A standby has no tables, procs or workers.
_LEADERS_TOPICS = (
    *_TABLE_COLUMNS,
    "COLUMNS",
    "LANES",
    "PARTITIONS",
    "KEYS",
    "PROCS",
    "GROUPS",
    "WORKERS",
    "PLAYBOOK",
)
_ABOUT_THE_NODE = (st.Set, st.Reload, st.Kill, st.Shutdown, st.InspectActor, st.TraceActor)
USERS_UNKNOWN = "this node has yet to read the cluster's definitions from etcd"


def right_for(statement: st.TableStatement) -> Right:
    match statement:
        case st.Count(where=None):
            return Right.SEE
        case st.Select(peek=True):
            return Right.PEEK
        case streams.AddEntry(trim=trim):
            return Right.BOTH if trim else Right.WRITE
    return _NEEDS.get(type(statement), Right.ADMIN)


def needs_the_leader(statement: st.Statement) -> bool:
    if isinstance(statement, st.Show):
        return statement.topic in _LEADERS_TOPICS
    return not isinstance(statement, (*_ABOUT_THE_SESSION, *_ABOUT_THE_NODE))


class Grant:
    """Sessions share one, so that a change to a user holds for all of them at once."""

    def __init__(self, directory: Directory, who: str, role: str | None) -> None:
        self._directory, self._queues, self._who = directory, directory.queues, who
        self.change(role)

    def change(self, role: str | None, tables: str = "*", advice: str = "") -> None:
        """Without a role, nothing is allowed. `advice` then says what to do, if not to log in."""
        self.advice = advice
        self.is_admin, self.is_locked = role == "admin", role is None
        self.only_peeks = role == "peek"
        self._rights = int(ROLES[role]) if role else 0
        globs = "|".join(translate(glob.strip()) for glob in tables.split(","))
        self._matches = re.compile(globs).match

    def sees(self, table: str) -> bool:
        """Whoever may use a stream may use its groups."""
        if self.is_locked or self._matches(table_in(table)):
            return not self.is_locked
        stream = self._queues[table].options.group_of if table in self._queues else ""
        return stream != "" and self._matches(stream) is not None

    def shown(self, table: str) -> str:
        """A table's name, where something else mentions it."""
        return table if not table or self.sees(table) else "(hidden)"

    def lists(self, topic: str, row: Mapping[str, object]) -> bool:
        return topic not in _TABLE_COLUMNS or self.sees(str(row[_TABLE_COLUMNS[topic]]))

    def login_error(self) -> UniformError:
        if self.advice is USERS_UNKNOWN:
            return UniformError(Code.NOT_LEADER, self.advice)
        return UniformError(Code.NO_LOGIN, self.advice or "Authentication required.")

    def require(self, right: Right, table: str | None = None) -> None:
        if self.is_locked:
            raise self.login_error()
        if right.value & ~self._rights or (table is not None and not self.sees(table)):
            if self.only_peeks and (table is None or self.sees(table)):
                cause = "may only look at rows, with SELECT, PEEK or LRANGE, and change nothing"
                raise UniformError(Code.DENIED, f"{self._who} {cause}")
            what = _VERBS.get(right, right.name)
            where = "Uniform" if table is None else f"'{brief(table)}'"
            raise UniformError(Code.DENIED, f"{self._who} may not {str(what).lower()} {where}")

    def check(self, statement: st.Statement) -> None:
        """Raises UniformError unless the statement is allowed."""
        match statement:
            # It ends a move of rows, which was checked when it began.
            case msg.Finish():
                pass
            case st.TableStatement(table):
                self._require_on(table, right_for(statement))
            case st.Show(topic, _, table) if topic in _OPEN_TOPICS:
                self._require_on(table, Right.SEE) if table else self.require(Right.SEE)
            case st.Set(assignments) if all(n not in VARIABLES for n, _ in assignments):
                self.require(Right.SEE)
            case st.SchemaQuery():
                self.require(Right.SEE)
            case st.ForSqs(inner):
                self._check_management(inner)
            case _:
                self.require(
                    Right.SEE if isinstance(statement, _ABOUT_THE_SESSION) else Right.ADMIN
                )

    def _require_on(self, table: str, right: Right) -> None:
        self.require(right, table)
        # Or the usual error would suggest a table that this session is not to know of.
        if table_in(table) not in self._queues:
            raise self._directory.no_table(table, filter(self.sees, self._queues))

    def _check_management(self, change: st.DefinitionStatement) -> None:
        """A queue that SQS made is data, and a table that an admin made is not."""
        self.require(Right.BOTH, change.name)
        touched = [] if isinstance(change, st.Create) else [change.name]
        if isinstance(change, st.Drop):
            touched += [
                n for n, q in self._queues.items() if q.options.dead_letter_table in touched
            ]
        for name in filter(self._queues.__contains__, touched):
            is_data = self._queues[name].definition.is_made_by_sqs and self.sees(name)
            self.require(Right.BOTH if is_data else Right.ADMIN, change.name)
