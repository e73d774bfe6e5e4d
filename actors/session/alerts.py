"""SHOW ALERTS: what is wrong at this moment. The shell, /metrics and the dashboard all show these.

They are worked out from what SHOW gives the session, so a user hears only of what it may see.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from msgspec import Struct, to_builtins

from uniform.actors.cluster.roster import LEADER, STANDBY, UNREACHABLE
from uniform.actors.messages.results import Rows, report
from uniform.actors.session.session import Session
from uniform.actors.shared.cluster import Cluster
from uniform.actors.shared.context import Context
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import MIB
from uniform.grammar.options.procs import ProcSpec

Record: TypeAlias = dict[str, Any]

TOPICS = ("TABLES", "PROCS", "WORKERS")
CRITICAL, WARNING = "critical", "warning"
# In the order in which they are shown. A critical one means that rows are refused or cannot move.
SEVERITIES = {
    "no_leader": CRITICAL,
    "journal_stalled": CRITICAL,
    "journal_refusing": CRITICAL,
    "out_of_memory": CRITICAL,
    "worker_stuck": CRITICAL,
    "missing_secret": CRITICAL,
    "table_full": CRITICAL,
    "buffer_full": CRITICAL,
    "dead_letters_stuck": CRITICAL,
    "offline": WARNING,
    "journal_low": WARNING,
    "memory_low": WARNING,
    "no_standby": WARNING,
    "node_unreachable": WARNING,
    "node_lagging": WARNING,
    "proc_failing": WARNING,
    "writes_refused": WARNING,
    "backlog_unread": WARNING,
    "dead_letters": WARNING,
}
_ORDER = {name: at for at, name in enumerate(SEVERITIES)}
_COLUMNS = ("Alert", "Severity", "Kind", "Name", "Detail", "Until")
_LONGEST_COMMIT_MS = _MOST_LAG_MS = 5000
# These take the pushes that a full table could not.
_RELIEVING = ("DEFLECT_WRITE_ON_FULL_TABLE", "DEFLECT_WRITE", "BUFFER_CATCH")
_OFFLINE_FOR = {"WRITE_OFFLINE": "writes", "READ_OFFLINE": "reads"}


class Alert(Struct, frozen=True, rename="pascal"):
    alert: str
    severity: str
    # What it is about: the service, or a node, table, proc or worker.
    kind: str
    name: str
    detail: str
    # When a stuck worker tries again, if that is known.
    until: str | None


def as_rows(alerts: list[Alert]) -> Rows:
    return report(to_builtins(alerts), _COLUMNS)


async def present_alerts(
    session: Session, tables: list[Record], procs: list[Record], workers: list[Record]
) -> list[Alert]:
    context = session.context
    found = [*_of_the_service(context), *_of_procs(procs), *_of_workers(workers, tables)]
    if reason := await why_offline(session):
        found.append(_alert("offline", "service", "", reason))
    if context.cluster:
        found += _of_the_cluster(context.cluster)
    for_failures = {t["DeadLetterTable"] for t in tables} | {w["DestTable"] for w in workers}
    resting = {w["Table"] for w in workers if w["State"] == "off hours" and w["Type"] != "CRON"}
    for table in tables:
        name, route = table["Name"], context.directory.routes.get(table["Name"])
        found += _of_writes(table, route.procs if route else (), context.clock.wall_ms())
        found += _of_rows(table, name in for_failures, name in resting)
    return sorted(found, key=lambda alert: _ORDER[alert.alert])


async def why_offline(session: Session) -> str:
    if session.context.activity.is_stopping:
        return "shutting down"
    try:
        await session.ping()
    except UniformError as refusal:
        return refusal.cause
    return ""


def _alert(alert: str, kind: str, name: str, detail: str, until: str | None = None) -> Alert:
    return Alert(alert, SEVERITIES[alert], kind, name, detail, until)


def _of_the_service(context: Context) -> Iterator[Alert]:
    quota, journal = context.quota, context.journal
    if refusal := quota.refusal():
        yield _alert("out_of_memory", "service", "", refusal.cause)
    elif quota.is_low() and quota.max_memory:
        use = f"{quota.resident_bytes() // MIB} of the {quota.max_memory // MIB} MiB"
        yield _alert("memory_low", "service", "", f"{use} of --max-memory are in use")
    if refusal := journal.refusal_of_rows():
        yield _alert("journal_refusing", "service", "", refusal.cause)
    elif journal.log and (shortage := journal.log.shortage()):
        yield _alert("journal_low", "service", "", shortage)
    if (ms := journal.stalled_ms()) >= _LONGEST_COMMIT_MS:
        detail = f"nothing has been committed for {_duration(ms)}, so replies are held back"
        yield _alert("journal_stalled", "service", "", detail)


def _of_the_cluster(cluster: Cluster) -> Iterator[Alert]:
    nodes = cluster.nodes()
    if cluster.leader() is None:
        yield _alert("no_leader", "service", "", "this node knows of no leader that can commit")
    elif not any(each.role == STANDBY for each in nodes):
        yield _alert("no_standby", "service", "", "no standby could take over from the leader")
    for each in nodes:
        if each.role == UNREACHABLE:
            yield _alert("node_unreachable", "node", each.node.name, "it has stopped reporting")
        elif each.role != LEADER and each.lag_ms >= _MOST_LAG_MS:
            detail = f"it last had every record {_duration(each.lag_ms)} ago"
            yield _alert("node_lagging", "node", each.node.name, detail)


def _of_procs(procs: list[Record]) -> Iterator[Alert]:
    for proc in filter(lambda proc: proc["Enabled"], procs):
        if proc.get("Lacks"):
            yield _missing_secret("proc", proc)
        elif proc["Failing"]:
            yield _alert("proc_failing", "proc", proc["Name"], proc["LastError"])


def _of_workers(workers: list[Record], tables: list[Record]) -> Iterator[Alert]:
    with_rows = {t["Name"] for t in tables if _held(t) or t["Buffered"]}
    for worker in workers:
        state, detail = worker["State"], worker["LastError"]
        # Once the rows that it failed on have gone, a worker is not stuck but idle.
        has_work = worker["InHand"] or worker["Table"].removeprefix("@") in with_rows
        if worker.get("Lacks"):
            yield _missing_secret("worker", worker)
        elif state in ("throttled", "retrying") or (
            worker["Failing"] and has_work and state != "paused"
        ):
            detail += ", and asked for a pause" if state == "throttled" else ""
            yield _alert("worker_stuck", "worker", worker["Name"], detail, worker["RetryAt"])


def _missing_secret(kind: str, record: Record) -> Alert:
    detail = f"it cannot run until it is given {' and '.join(record['Lacks'])} again"
    return _alert("missing_secret", kind, record["Name"], detail)


def _of_writes(table: Record, procs: tuple[ProcSpec, ...], wall_ms: int) -> Iterator[Alert]:
    name = table["Name"]
    always = [proc for proc in procs if _applies_to_all(proc, wall_ms)]
    for proc in [each for each in always if each.kind in _OFFLINE_FOR]:
        detail = f"offline for {_OFFLINE_FOR[proc.kind]} (proc {proc.name})"
        yield _alert("offline", "table", name, detail)
    if table["Buffered"] and table["Buffered"] >= table["BufferSize"]:
        detail = f"its front buffer is full, with {_count(table['Buffered'], 'row')}"
        yield _alert("buffer_full", "table", name, f"{detail}, so pushes are refused")
    is_relieved = any(proc.kind in _RELIEVING for proc in always)
    if _held(table) >= table["Size"] and not is_relieved:
        detail = f"full, with {_count(_held(table), 'row')}, so pushes are refused"
        yield _alert("table_full", "table", name, detail)
    elif table["Refusing"] and not (is_relieved and table["Refusing"].startswith("Table full")):
        yield _alert("writes_refused", "table", name, f"a push was refused: {table['Refusing']}")


def _applies_to_all(proc: ProcSpec, wall_ms: int) -> bool:
    window = proc.options.window()
    return not proc.options.case_query.strip() and (window is None or window.is_open(wall_ms))


def _of_rows(table: Record, is_for_failures: bool, has_resting_worker: bool) -> Iterator[Alert]:
    name, ready = table["Name"], table["Ready"]
    if table["Stuck"]:
        detail = f"{_count(table['Stuck'], 'row')} cannot move to {table['DeadLetterTable']}"
        yield _alert("dead_letters_stuck", "table", name, detail)
    unread_ms = min(table["OldestMs"], table["UnreadMs"])
    # A group's entries stay pending after their consumer has died.
    is_working = table["Leased"] and not table["GroupOf"]
    has_consumer = table["Waiting"] or is_working or has_resting_worker
    if ready and (is_for_failures or table["HasDeadLetters"]):
        yield _alert("dead_letters", "table", name, _count(ready, "dead letter"))
    elif ready and 0 < table["BacklogAlertMs"] <= unread_ms and not has_consumer:
        detail = f"{_count(ready, 'row')} ready, and none taken for {_duration(unread_ms)}"
        yield _alert("backlog_unread", "table", name, detail)


def _held(table: Record) -> int:
    held: int = table["Ready"] + table["Leased"] + table["Delayed"]
    return held


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _duration(ms: int) -> str:
    units = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"))
    size, unit = next((each for each in units if ms >= 2 * each[0]), (1000, "s"))
    return f"{ms // size} {unit}"
