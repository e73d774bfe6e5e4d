"""The server CPU of prepared statements and of logins, beside a MariaDB MEMORY table."""

import selectors
import socket
from contextlib import ExitStack
from functools import partial
from struct import pack

import pymysql

from benchmarks import servers
from benchmarks.loads import INSERT, Sample, sql
from benchmarks.report import heading, medians, print_savings
from benchmarks.servers import Running

_CLIENTS, _TURNS, _LOGINS = 8, 2500, 1500
_COLUMNS = "(id INT, kind VARCHAR(16), n INT)"
_MARIADB_POP = "DELETE FROM {} LIMIT 1 RETURNING id, kind, n"
# No NULLs; then the types BIGINT, VARCHAR and BIGINT, and their values.
_PARAMETERS = b"\0\1\x08\0\xfd\0\x08\0" + pack("<q", 123456) + b"\5email" + pack("<q", 100)
_PREPARE, _EXECUTE, _QUERY = b"\x16", b"\x17", b"\x03"


def _connect(server: Running, **login: str) -> pymysql.Connection:
    where = {"host": "127.0.0.1", "port": server.mysql_port, "database": "bench"}
    return pymysql.connect(**where, **login, autocommit=True, ssl_disabled=True)


def _send(link: socket.socket, payload: bytes) -> None:
    link.sendall(pack("<I", len(payload)) + payload)


def _answer(link: socket.socket) -> bytes:
    """Each is small enough to come in one read."""
    data = link.recv(65536)
    if data[4:5] in (b"", b"\xff"):
        raise RuntimeError(f"the server answered {data!r}")
    return data


def _command(link: socket.socket, text: str, is_prepared: bool) -> bytes:
    if not is_prepared:
        return _QUERY + text.encode()
    _send(link, _PREPARE + text.encode())
    return _EXECUTE + _answer(link)[5:9] + b"\0\1\0\0\0" + _PARAMETERS * ("?" in text)


def _in_turn(server: Running, insert: str, pop: str, is_prepared: bool) -> Sample:
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(_CLIENTS):
            link = stack.enter_context(_connect(server))._sock
            commands = [_command(link, text, is_prepared) for text in (pop, insert)]
            selector.register(link, selectors.EVENT_READ, commands * _TURNS)
        before, rows = server.cpu_seconds(), 0
        for key in selector.get_map().values():
            _send(key.fileobj, key.data.pop())
        while selector.get_map():
            for key, _ in selector.select():
                rows += b"email" in _answer(key.fileobj)
                if key.data:
                    _send(key.fileobj, key.data.pop())
                else:
                    selector.unregister(key.fileobj)
        if rows != _CLIENTS * _TURNS:
            raise RuntimeError(f"{rows} rows were popped")
        return Sample(0, (server.cpu_seconds() - before) / (2 * rows) * 1e6)


def _statements(server: Running, pop: str, named_pop: str) -> dict[str, Sample]:
    marked, typed = "INSERT INTO q (id, kind, n) VALUES (?, ?, ?)", INSERT.replace(" q ", " typed ")
    return {
        "INSERT and pop, prepared": _in_turn(server, marked, pop.format("q"), True),
        "as text, naming the columns": _in_turn(server, INSERT, named_pop.format("q"), False),
        "as text, with declared columns": _in_turn(server, typed, pop.format("typed"), False),
    }


def _logins(server: Running, admin: pymysql.Connection) -> dict[str, Sample]:
    before = server.cpu_seconds()
    for _ in range(_LOGINS):
        with _connect(server, user="app", password="dummy") as link:
            link.query(INSERT)
    cpu = (server.cpu_seconds() - before) / _LOGINS * 1e6
    if (rows := admin.query("DELETE FROM q")) != _LOGINS:
        raise RuntimeError(f"the run left {rows} rows")
    return {"log in with a password, INSERT, close": Sample(0, cpu)}


def prepared_and_logins() -> None:
    heading("Server CPU µs for each", "Uniform", "MariaDB", "Ratio")
    with servers.uniform() as ours, servers.mariadb() as theirs:
        tables = [f"CREATE TABLE bench.{name} {_COLUMNS} ENGINE=MEMORY" for name in ("q", "typed")]
        sql(theirs, "CREATE DATABASE bench", *tables)
        sql(ours, tables[1])
        pops = "SELECT * FROM {} LIMIT 1", "SELECT id, kind, n FROM {} LIMIT 1"
        their_run = partial(_statements, theirs, _MARIADB_POP, _MARIADB_POP)
        print_savings(*medians(partial(_statements, ours, *pops), their_run))
        with _connect(ours) as our_admin, _connect(theirs) as their_admin:
            our_admin.query("CREATE USER app ({Password: 'dummy', Role: 'readwrite'})")
            # It was started without its grant tables, and reads them now.
            their_admin.query("FLUSH PRIVILEGES")
            their_admin.query("GRANT ALL ON bench.* TO app@'127.0.0.1' IDENTIFIED BY 'dummy'")
            runs = partial(_logins, ours, our_admin), partial(_logins, theirs, their_admin)
            print_savings(*medians(*runs))
