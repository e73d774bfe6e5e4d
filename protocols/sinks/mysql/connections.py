"""Connections to the remote server. PyMySQL blocks, so each has a thread."""

import re
import socket
import ssl
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate
from typing import Any, TypeVar

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE, SERVER_STATUS

from uniform.actors.runtime.threads import Threads
from uniform.actors.shared.secrets import renewed
from uniform.actors.worker.pipeline import DeliveryError, PermanentError, TransientError
from uniform.grammar.options.addresses import read_dsn
from uniform.grammar.options.worker_classes import TransferOptions
from uniform.protocols.net import sockets
from uniform.protocols.sinks.trust import blocking_context

T = TypeVar("T")

# Errors that are caused by the row itself, so that trying it again would not help.
_PERMANENT = {
    *(1048, 1054, 1062, 1110, 1153, 1263, 1264, 1265, 1292, 1300, 1364, 1366, 1367, 1406, 1416),
    *(1452, 1456, 1526, 1586, 1644, 1690, 1906, 3105, 3140, 3819, 4025),
}
# How much SQL is sent in one packet. A longer statement is sent alone.
_PACKET_CHARS = 256 * 1024
# The most digits that a DECIMAL has, and the most after its point.
_DECIMAL_PRECISION, _DECIMAL_SCALE = 65, 38
_QUOTED_VALUE = re.compile(r"\b(value:|entry|Duplicate key) '.*' for", re.DOTALL)
_WHOLE_NUMBERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "YEAR")
# Dates and times stay as the server spells them.
_READERS: dict[Any, Any] = {
    **{getattr(FIELD_TYPE, name): int for name in _WHOLE_NUMBERS},
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE, FIELD_TYPE.NEWDECIMAL), Decimal),
}
# Strict, or a value that does not fit would be cut short and count as delivered.
_MYSQL_SESSION = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
)


def failure_for(error: pymysql.Error) -> DeliveryError:
    number, text = error.args[:2] if len(error.args) > 1 else (0, "the connection is closed")
    cause = f"MySQL error {number}: " + _QUOTED_VALUE.sub(r"\1 '...' for", str(text))
    return PermanentError(cause) if number in _PERMANENT else TransientError(cause)


class RemoteConnection:
    """The reactor calls `run`, `is_usable`, `stop_sending` and `close`. The other methods block,
    and are for the jobs given to `run`."""

    def __init__(self, reactor: Any, settings: dict[str, Any]) -> None:
        self.is_uniform = self.is_mariadb = False
        self._connection: Any = pymysql.Connection(**settings, defer_connect=True)
        self._thread = Threads(reactor)
        self._is_open = self._is_closed = False

    async def run(self, job: Callable[["RemoteConnection"], T]) -> T:
        if self._is_closed:
            raise PermanentError("the connection was lost, and with it the locks on the rows")
        try:
            return await self._thread.call(lambda: job(self._opened()), self.close)
        except Exception as error:
            self.close()
            if isinstance(error, pymysql.Error):
                raise TransientError(failure_for(error).cause) from None
            raise

    def is_usable(self) -> bool:
        """An idle connection has nothing to read, unless the far end has closed it."""
        sock = self._connection._sock
        return not (self._is_closed or sock is None or sockets.has_input(sock.fileno()))

    def stop_sending(self) -> None:
        """Half-closes, on which a remote Uniform ends any WAIT but still sends a pending reply."""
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
            self._connect()
            self._is_open, version = True, self._connection.server_version
            self.is_uniform, self.is_mariadb = "Uniform" in version, "MariaDB" in version
            for statement in ["SET whole_rows = ON"] if self.is_uniform else _MYSQL_SESSION:
                self.execute(statement)
        if self._is_closed:
            raise TransientError("the connection is closed")
        return self

    def _connect(self) -> None:
        try:
            self._connection.connect()
        except pymysql.Error:
            raise
        except Exception as failure:
            # PyMySQL lets these through when, say, the server does not speak MySQL.
            raise TransientError(f"cannot log in: {type(failure).__name__}: {failure}") from None

    def execute(self, statement: str) -> Any:
        """Gives the cursor."""
        cursor = self._connection.cursor()
        cursor.execute(statement)
        return cursor

    def execute_each(self, statements: list[str]) -> list[int | DeliveryError]:
        """How many rows each affected, or why it failed. In MySQL, a transaction must be open."""
        outcomes: list[int | DeliveryError] = []
        while len(outcomes) < len(statements):
            # The server skips all that follow a failure, so after one they are sent singly.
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
        if isinstance(value, Decimal):
            # With an exponent the server reads it as a DOUBLE, and keeps only 17 digits.
            scale = -int(value.as_tuple().exponent)
            fits = scale <= _DECIMAL_SCALE and value.adjusted() < _DECIMAL_PRECISION
            return f"{value:f}" if fits else str(value)
        return str(self._connection.escape(value))


def _within(room: int, statements: list[str]) -> list[str]:
    """The first statement, and as many more as fit in `room` characters."""
    return statements[: max(bisect(list(accumulate(map(len, statements))), room), 1)]


class ConnectionPool:
    def __init__(self, reactor: Any, options: TransferOptions) -> None:
        account, seconds = options.account(), options.timeout_ms / 1000 + 1
        uses_tls = options.tls or bool(options.ca_file)
        self._reactor, self._options = reactor, options
        self._idle: list[RemoteConnection] = []
        self._settings = {
            "host": account.host,
            "port": account.port,
            "database": account.database or None,
            "ssl": _tls_context(options) if uses_tls else None,
            "ssl_disabled": not uses_tls,
            "connect_timeout": min(seconds, 3600),
            "autocommit": True,
            "client_flag": CLIENT.MULTI_STATEMENTS,
            "conv": pymysql.converters.encoders | _READERS,
        }

    def borrow(self) -> RemoteConnection:
        while self._idle:
            if (connection := self._idle.pop()).is_usable():
                return connection
            connection.close()
        return RemoteConnection(self._reactor, self._settings | self._login())

    def give_back(self, connection: RemoteConnection) -> None:
        self._idle.append(connection)

    async def run(self, job: Callable[[RemoteConnection], T]) -> T:
        answer = await (connection := self.borrow()).run(job)
        self.give_back(connection)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _login(self) -> dict[str, object]:
        options = self._options
        if options.remote_dsn:
            account = read_dsn(renewed(options.remote_dsn))
            return {"user": account.user, "password": account.password.encode()}
        return {"user": options.user, "password": renewed(options.password).encode()}


def _tls_context(options: TransferOptions) -> ssl.SSLContext:
    context = blocking_context(options.ca_file)
    if not options.verify_host:
        context.check_hostname = False
        # The certificates that MySQL makes for itself fail the strict checks of Python 3.13.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
