"""What each feature for jobs costs, beside the plain way to do the nearest thing."""

import hmac
import json
import time
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median

from benchmarks import servers
from benchmarks.loads import ROW, resp_client, sql
from benchmarks.report import ROUNDS, heading, row
from benchmarks.servers import Running

_Command = tuple[object, ...]
_ROWS, _FEW = 20_000, 2_000
_BODY = b"x" * 1024


def _cost(server: Running, commands: Iterable[_Command], count: int) -> float:
    """Server CPU µs for each of `count`, with the commands pipelined on one connection."""
    with resp_client(server) as client, client.pipeline(transaction=False) as pipeline:
        for command in commands:
            pipeline.execute_command(*command)
        before = server.cpu_seconds()
        pipeline.execute()
        return 1e6 * (server.cpu_seconds() - before) / count


def _pushes(server: Running, columns: dict[str, object], count: int = _ROWS) -> float:
    rows = (json.dumps({"id": n, "kind": "email"} | columns) for n in range(count))
    return _cost(server, (("RPUSH", "q", each) for each in rows), count)


def _fill(server: Running, delay_ms: int) -> None:
    _pushes(server, {"u_delay_ms": delay_ms})


def _peek(server: Running, is_on: bool) -> float:
    sql(server, "CREATE INDEX IF NOT EXISTS i ({Table: 'q', Key: 'id'})")
    _fill(server, 10**7 * is_on)
    sql(server, (peek := "PEEK q WHERE " + "u_state = 'delayed' AND " * is_on + "id = ") + "0")
    return _cost(server, (("/**/", f"{peek}{n}") for n in range(_FEW)), _FEW)


def _update(server: Running, is_on: bool, change: str) -> float:
    _fill(server, 0)
    statement = f"UPDATE q SET {change}" if is_on else "DELETE FROM q"
    return _cost(server, [("/**/", f"{statement} WHERE kind = 'email'")], _ROWS)


def _nack(server: Running, is_on: bool) -> float:
    sql(server, f"ALTER TABLE q ({{BackoffMs: {600_000 * is_on}, BackoffJitter: 0.5}})")
    _fill(server, 0)
    with resp_client(server) as client:
        leased = client.execute_command("/**/", "SELECT * FROM q LEASE 600000")
    ending = ("ERROR", "the mail server said 451") if is_on else ("DELAY", 600_000)
    nacks = (("NACK", "q", json.loads(each)["u_receipt"], *ending) for each in leased)
    return _cost(server, nacks, _ROWS)


def _dedup(server: Running, is_on: bool) -> float:
    sql(server, f"ALTER TABLE q ({{DedupKey: '{'id' * is_on}'}})")
    return _pushes(server, {})


def _ignore(server: Running, is_on: bool) -> float:
    sql(server, "CREATE INDEX IF NOT EXISTS i ({Table: 'q', Key: 'id', Unique: true})")
    insert = f"INSERT {'IGNORE' * is_on} INTO q (id) VALUES"
    return _cost(server, (("/**/", f"{insert} ({n})") for n in range(_FEW)), _FEW)


def _transaction(server: Running, is_on: bool) -> float:
    sql(server, "CREATE TABLE next ({Size: 1000000})")
    _pushes(server, {}, _FEW)
    opening, ending = ("BEGIN", "COMMIT") if is_on else ("MULTI", "EXEC")
    commands: list[_Command] = [(opening,), ("LPOP", "q"), ("RPUSH", "next", ROW), (ending,)]
    return _cost(server, commands * _FEW, _FEW)


def _signature(server: Running, is_on: bool) -> float:
    options = f"Src: 'q', Scheme: 'github', Secret: 's', Enabled: {is_on}"
    sql(server, f"CREATE PROC VERIFY_SIGNATURE v ({{{options}}})")
    signature = f"sha256={hmac.digest(b's', _BODY, 'sha256').hex()}"
    return _pushes(server, {"X_Hub_Signature_256": signature, "u_body": b64encode(_BODY).decode()})


def _cron(server: Running, is_on: bool) -> float:
    kind = "CRON {} ({{Cron: '* * * * * *', " if is_on else "PUSH_TO_STDOUT {} ({{"
    sql(server, *(f"START WORKER {kind.format(f'w{n}')}Table: 'q'}})" for n in range(100)))
    before = server.cpu_seconds()
    time.sleep(2)
    return 1e6 * (server.cpu_seconds() - before) / 200


_CASES: dict[tuple[str, str], Callable[[Running, bool], float]] = {
    ("`PEEK` of a delayed row, by an index", "Of a ready row"): _peek,
    ("`UPDATE`, for each row", "`DELETE`"): partial(_update, change="kind = 'sms'"),
    ("Rescheduling, for each row", "`DELETE`"): partial(_update, change="u_delay_ms = 9000000"),
    ("`NACK ... ERROR`, with back-off", "`NACK ... DELAY`"): _nack,
    ("A push with a `DedupKey`", "Without"): _dedup,
    ("`INSERT IGNORE` of one row", "`INSERT`"): _ignore,
    ("A pop and a push in a transaction", "In `MULTI`"): _transaction,
    ("A push with a signed body of 1 KB", "Unchecked"): _signature,
    ("A `CRON` tick", "An idle worker's run"): _cron,
}


def jobs() -> None:
    def measured(case: Callable[[Running, bool], float], is_on: bool) -> float:
        with servers.uniform() as server:
            return case(server, is_on)

    heading("Feature", "Server CPU µs", "Beside", "Its server CPU µs", "Ratio")
    for (name, other), case in _CASES.items():
        runs = [(measured(case, True), measured(case, False)) for _ in range(ROUNDS)]
        ours, plain = map(median, zip(*runs))
        row(name, f"{ours:.1f}", other, f"{plain:.1f}", f"{ours / plain:.1f}x")
