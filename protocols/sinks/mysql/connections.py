"""Connections to the far end. PyMySQL blocks, so each has a thread."""

import re
import socket
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate
from typing import Any, TypeVar

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE, SERVER_STATUS

from uniform.actors.runtime.threads import Threads
from uniform.actors.worker.pipeline import DeliveryError, PermanentError, TransientError
from uniform.grammar.options.worker_classes import TransferOptions
from uniform.grammar.values import from_json
from uniform.protocols.net import sockets
from uniform.protocols.sinks.trust import blocking_context

T = TypeVar("T")

# Errors that a row would meet again.
_ABOUT_A_ROW = {
    *(1048, 1054, 1062, 1110, 1153, 1263, 1264, 1265, 1292, 1300, 1364, 1366, 1367, 1406, 1416),
    *(1452, 1456, 1526, 1586, 1644, 1690, 1906, 3105, 3140, 3819, 4025),
}
# How much SQL travels together. A longer statement goes alone.
_PACKET_CHARS = 256 * 1024
_QUOTED_VALUE = re.compile(r"\b(value:|entry|Duplicate key) '.*' for", re.DOTALL)
_WHOLE_NUMBERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "YEAR")
# Dates and times stay as the server spells them.
_READERS: dict[Any, Any] = {
    **{getattr(FIELD_TYPE, name): int for name in _WHOLE_NUMBERS},
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE, FIELD_TYPE.NEWDECIMAL), Decimal),
    FIELD_TYPE.JSON: from_json,
}
# Strict, or a value that does not fit would be cut short and count as delivered.
_MYSQL_SESSION = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
)


def failure_for(error: pymysql.Error) -> DeliveryError:
    number, text = error.args[:2] if len(error.args) > 1 else (0, "the link is closed")
    cause = f"MySQL error {number}: " + _QUOTED_VALUE.sub(r"\1 '...' for", str(text))
    return PermanentError(cause) if number in _ABOUT_A_ROW else TransientError(cause)


class RemoteConnection:
    """Everything but `run`, `is_fit`, `stop_sending` and `close` is for the jobs that it runs."""

    def __init__(self, reactor: Any, settings: dict[str, Any]) -> None:
        self.is_uniform = False
        self._connection: Any = pymysql.Connection(**settings, defer_connect=True)
        self._thread = Threads(reactor)
        self._is_open = self._is_closed = False

    async def run(self, job: Callable[["RemoteConnection"], T]) -> T:
        if self._is_closed:
            raise PermanentError("the link was lost, and with it the far end's hold on the rows")
        try:
            return await self._thread.call(lambda: job(self._opened()), self.close)
        except Exception as error:
            self.close()
            if isinstance(error, pymysql.Error):
                raise TransientError(failure_for(error).cause) from None
            raise

    def is_fit(self) -> bool:
        """An idle link has nothing to read, unless the far end has closed it."""
        sock = self._connection._sock
        return not (self._is_closed or sock is None or sockets.has_input(sock.fileno()))

    def stop_sending(self) -> None:
        """Another Uniform then ends any wait, and still sends a reply that it has made."""
        if not self._is_open:
            self.close()
        elif sock := self._connection._sock:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_WR)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            if sock := self._connection._sock:
                sockets.hang_up(sock)
            self._thread.post(self._connection._force_close)
            self._thread.close()

    def _opened(self) -> "RemoteConnection":
        if not self._is_open:
            self._connection.connect()
            self._is_open, self.is_uniform = True, "Uniform" in self._connection.server_version
            for statement in ["SET whole_rows = ON"] if self.is_uniform else _MYSQL_SESSION:
                self.execute(statement)
        if self._is_closed:
            raise TransientError("the link is closed")
        return self

    def execute(self, statement: str) -> Any:
        """Gives the cursor."""
        cursor = self._connection.cursor()
        cursor.execute(statement)
        return cursor

    def execute_each(self, statements: list[str]) -> list[int | DeliveryError]:
        """How many rows each affected, or why it failed. In MySQL, a transaction must be open."""
        outcomes: list[int | DeliveryError] = []
        while len(outcomes) < len(statements):
            # The server stops at one that fails, and the next may well fail too.
            room = 0 if outcomes and isinstance(outcomes[-1], DeliveryError) else _PACKET_CHARS
            try:
                cursor = self.execute(";".join(_within(room, statements[len(outcomes) :])))
                outcomes.append(cursor.rowcount)
                while cursor.nextset():
                    outcomes.append(cursor.rowcount)
            except pymysql.Error as error:
                if not self._has_survived():
                    raise
                outcomes.append(failure_for(error))
        return outcomes

    def _has_survived(self) -> bool:
        """Some errors end the connection, and some undo the whole transaction."""
        try:
            self.execute("SET @alive = 1")
        except pymysql.Error:
            return False
        is_open = self._connection.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS
        return self.is_uniform or bool(is_open)

    def literal(self, value: object) -> str:
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        return str(value) if isinstance(value, Decimal) else str(self._connection.escape(value))


def _within(room: int, statements: list[str]) -> list[str]:
    """The first, and as many more as fit."""
    return statements[: max(bisect(list(accumulate(map(len, statements))), room), 1)]


class ConnectionPool:
    def __init__(self, reactor: Any, options: TransferOptions) -> None:
        account, seconds = options.account(), options.timeout_ms / 1000 + 1
        uses_tls = options.tls or bool(options.ca_file)
        self._reactor = reactor
        self._idle: list[RemoteConnection] = []
        self._settings = {
            "host": account.host,
            "port": account.port,
            "user": account.user,
            "password": account.password.encode(),
            "database": account.database or None,
            "ssl": blocking_context(options.ca_file) if uses_tls else None,
            "ssl_disabled": not uses_tls,
            "connect_timeout": min(seconds, 3600),
            "autocommit": True,
            "client_flag": CLIENT.MULTI_STATEMENTS,
            "conv": pymysql.converters.encoders | _READERS,
        }

    def borrow(self) -> RemoteConnection:
        while self._idle:
            if (connection := self._idle.pop()).is_fit():
                return connection
            connection.close()
        return RemoteConnection(self._reactor, self._settings)

    def give_back(self, connection: RemoteConnection) -> None:
        self._idle.append(connection)

    async def run(self, job: Callable[[RemoteConnection], T]) -> T:
        answer = await (connection := self.borrow()).run(job)
        self.give_back(connection)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
