"""Expressions that depend on a session: its variables, its clock and its login."""

from collections.abc import Callable
from datetime import UTC

from uniform.actors.runtime.ids import spell_uuids
from uniform.actors.session.state import SessionState
from uniform.actors.session.variables import MYSQL_VERSION
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.times import (
    format_in_zone,
    format_timestamp,
    parse_timestamp,
    with_offset,
)
from uniform.grammar.functions import Evaluator
from uniform.grammar.limits import MAX_DURATION_MS
from uniform.grammar.parsing.rules.inserts import check_size
from uniform.grammar.values import Value, duration_ms, to_json, whole_number


class SessionEvaluator(Evaluator):
    """The whole statement sees one time."""

    def __init__(self, session: SessionState, read_variable: Callable[[str], Value]) -> None:
        super().__init__()
        self._session, self._read_variable = session, read_variable
        self._now, self._sleep_ms = session.context.clock.wall_ms(), 0

    def variable(self, spelling: str) -> Value:
        return self._read_variable(spelling.lower())

    def call(self, name: str, arguments: list[Value]) -> Value:
        session, now = self._session, self._now
        match name.upper(), arguments:
            case "VERSION", []:
                return MYSQL_VERSION
            case (("DATABASE" | "SCHEMA"), []):
                return session.schema
            case (("USER" | "CURRENT_USER" | "SESSION_USER"), []):
                return f"{session.user}@%"
            case "CONNECTION_ID", []:
                return session.mailbox.number
            case "LAST_INSERT_ID", []:
                return session.last_insert_id
            case "UUID", []:
                return spell_uuids(session.context.uuids.take(1)).decode()
            case (("NOW" | "CURRENT_TIMESTAMP" | "UTC_TIMESTAMP") as word, [] | [_]):
                whole_number(arguments[0] if arguments else 0, f"{word}'s precision", 0, 6)
                zone = None if word == "UTC_TIMESTAMP" else session.zone
                return format_in_zone(now, zone) if zone else format_timestamp(now)
            case (("CURDATE" | "CURRENT_DATE"), []):
                return format_in_zone(now, session.zone or UTC)[:10]
            case "UNIX_TIMESTAMP", []:
                return now // 1000
            case "UNIX_TIMESTAMP", [time]:
                zoned = with_offset(time, session.zone or UTC)
                return None if time is None else parse_timestamp(zoned, name) // 1000
            case "FROM_UNIXTIME", [_] if session.zone:
                if (time := super().call(name, arguments)) is None:
                    return None
                return super().call("CONVERT_TZ", [time, "UTC", session.variables["time_zone"]])
            case "SLEEP", [ms]:
                self._sleep_ms = min(self._sleep_ms + duration_ms(ms, "SLEEP"), MAX_DURATION_MS)
                return 0
        return super().call(name, arguments)

    async def sleep(self) -> None:
        """For as long as the calls of SLEEP so far have asked."""
        if self._sleep_ms:
            await self._session.mailbox.sleep(self._sleep_ms / 1000)

    def rows_of(self, insert: st.InsertComputed) -> st.Insert:
        columns = self._declared_for(insert) if insert.columns is None else insert.columns
        check_size(columns, len(insert.rows))
        values = [
            to_json({name: self.value_of(cell) for name, cell in zip(columns, row) if cell})
            for row in insert.rows
        ]
        return (st.InsertIgnore if insert.ignores else st.Insert)(insert.table, values, True)

    def _declared_for(self, insert: st.InsertComputed) -> tuple[str, ...]:
        directory, width = self._session.directory, len(insert.rows[0])
        directory.route(insert.table)
        queue = directory.declaring.get(insert.table)
        columns = tuple(queue.columns) if queue else ()
        if width and width != len(columns):
            cause = f"table '{insert.table}' declares {len(columns)} columns, and a row has {width}"
            raise UniformError(Code.BAD_VALUE, f"{cause} values; name the columns before VALUES")
        return columns
