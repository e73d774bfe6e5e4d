"""/metrics, in Prometheus's text format."""

import re
from collections.abc import Iterator
from itertools import accumulate
from time import perf_counter
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from uniform.actors.cluster.roster import ROLES
from uniform.actors.runtime.system import TURN_SECONDS
from uniform.actors.session.alerts import CRITICAL, WARNING, Record
from uniform.actors.session.execute import records
from uniform.actors.session.session import Session
from uniform.grammar.formats.times import parse_timestamp
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.statements import ShowPartitions
from uniform.protocols.admin.survey import STATES, WAYS_OUT, survey
from uniform.protocols.net.latency import BOUNDS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_MOST_QUEUE_LABELS = 512
_SAMPLES_AT_ONCE = 500
_ACTIONS = {"Send": "send", "Recv": "receive", "Default": "default"}
# For each kind of thing: a metric's name, the column that it comes from, and what it says.
_PLAIN = {
    "table": (
        ("rows_in_total", "Inserted", "Rows accepted"),
        ("rows_refused_total", "Refused", "Rows that a push could not store"),
        ("rows_deduplicated_total", "Deduplicated", "Duplicates that a FIFO table dropped"),
        ("stuck_rows", "Stuck", "Delayed rows that wait for a dead-letter table"),
        ("buffered_rows", "Buffered", "Rows in the front buffer"),
        ("capacity_rows", "Size", "The most rows that it may hold"),
        ("waiting_clients", "Waiting", "Clients that wait for rows"),
        ("oldest_age_seconds", "OldestMs", "How long the oldest ready row has been ready"),
    ),
    "proc": (
        ("matched_total", "Matched", "Times that it acted"),
        ("failed_total", "Failed", "Rows on which it failed"),
    ),
    "worker": (
        ("delivered_total", "Delivered", "Rows that the destination took"),
        ("failed_total", "Failed", "Times that it gave up on a row"),
        ("diverted_total", "Diverted", "Rows moved to DestTable"),
        ("retried_total", "Retried", "Further tries"),
        ("delivering_seconds_total", "DeliveringMs", "Time spent in deliveries"),
        ("rows_in_hand", "InHand", "Rows that it has leased"),
    ),
    "server": (
        ("connections", "Connections", "Open connections"),
        ("connections_accepted_total", "Accepted", "Connections accepted"),
    ),
}
_OF_THE_PROCESS = (
    ("uptime_seconds", "Uptime", "Time since the start"),
    ("resident_bytes", "Resident_bytes", "Resident memory"),
    ("max_memory_bytes", "Max_memory", "The resident memory at which writes are refused"),
    ("journal_bytes", "Journal_bytes", "The size of the journal's files"),
    ("journal_compactions_total", "Journal_compactions", "Snapshots written"),
    ("etcd_used_bytes", "Etcd_used_bytes", "How much of its quota etcd uses"),
    ("etcd_quota_bytes", "Etcd_quota_bytes", "etcd's quota"),
)


class _Page:
    def __init__(self) -> None:
        self._meanings: dict[str, str] = {}
        self._samples: dict[str, dict[tuple[tuple[str, str], ...], float]] = {}

    def add(self, name: str, meaning: str, value: float, /, **labels: object) -> None:
        """Samples with the same labels are summed."""
        self._meanings[name] = meaning
        samples, key = (
            self._samples.setdefault(name, {}),
            tuple((k, str(v)) for k, v in labels.items()),
        )
        samples[key] = samples.get(key, 0) + value

    def pieces(self) -> Iterator[bytes]:
        for name, samples in self._samples.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            names, pairs = [label for label, _ in next(iter(samples))], list(samples.items())
            for at in range(0, len(pairs), _SAMPLES_AT_ONCE):
                family = kind(f"uniform_{name}", self._meanings[name], labels=names)
                for labels, value in pairs[at : at + _SAMPLES_AT_ONCE]:
                    family.add_metric([text for _, text in labels], value)
                # Only the first piece keeps its HELP and TYPE lines.
                yield _text_of(family).split(b"\n", 2 if at else 0)[-1]


class _Alone(NamedTuple):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def _text_of(family: Metric) -> bytes:
    return generate_latest(_Alone(family))


async def metrics(session: Session) -> bytes:
    page, seen, status = _Page(), await survey(session), session.context.status()
    turn_began = perf_counter()

    async def give_way() -> None:
        """A page for thousands of tables takes a second, which clients must not spend waiting."""
        nonlocal turn_began
        if perf_counter() - turn_began > TURN_SECONDS:
            await session.mailbox.sleep(0.001)
            turn_began = perf_counter()

    for kind, plain in _PLAIN.items():
        for record in seen[f"{kind}s"]:
            await give_way()
            for name, column, meaning in plain:
                value = record[column] / 1000 if column.endswith("Ms") else record[column]
                page.add(f"{kind}_{name}", meaning, value, **{kind: record["Name"]})
    for name, column, meaning in _OF_THE_PROCESS:
        if isinstance(value := status.get(column), int):
            page.add(name, meaning, value)
    _add_alerts(page, seen["alerts"])
    for node in seen["nodes"]:
        _add_node(page, node)
    for at, table in enumerate(seen["tables"]):
        await give_way()
        _add_table(page, table)
        await _add_queue(
            page, session, table, table["Name"] if at < _MOST_QUEUE_LABELS else "_other"
        )
    pieces = [_text_of(_latencies(seen["servers"]))]
    for piece in page.pieces():
        pieces.append(piece)
        await give_way()
    return b"".join(pieces)


def _add_alerts(page: _Page, alerts: list[Record]) -> None:
    """The detail is no label, as a series would then end whenever a figure in it changed."""
    for severity in (CRITICAL, WARNING):
        count = sum(alert["Severity"] == severity for alert in alerts)
        page.add("alerts", "How many alerts SHOW ALERTS gives", count, severity=severity)
    for alert in alerts:
        labels = {label.lower(): alert[label] for label in ("Alert", "Severity", "Kind", "Name")}
        page.add("alert", "Present for as long as SHOW ALERTS gives it", 1, **labels)
        if alert["Until"]:
            until = parse_timestamp(alert["Until"], "Until") / 1000
            meaning = "When a stuck worker tries again"
            page.add("worker_retry_timestamp_seconds", meaning, until, worker=alert["Name"])


def _add_node(page: _Page, node: Record) -> None:
    name = node["Name"]
    for role in ROLES:
        page.add(
            "node_role", "1 for the role that it has", node["Role"] == role, node=name, role=role
        )
    page.add("node_epoch", "The last epoch that it knows of", node["Epoch"], node=name)
    page.add("node_lag_records", "Committed records that it lacks", node["Lag"], node=name)
    page.add(
        "node_lag_seconds", "How long ago it last had them all", node["LagMs"] / 1000, node=name
    )


def _add_table(page: _Page, table: Record) -> None:
    name = table["Name"]
    for state in STATES:
        page.add("table_rows", "Rows held", table[state], table=name, state=state.lower())
    for way in WAYS_OUT:
        reason = re.sub("(?<=.)([A-Z])", r"_\1", way).lower()
        page.add("table_rows_out_total", "Rows that left", table[way], table=name, reason=reason)


async def _add_queue(page: _Page, session: Session, table: Record, label: str) -> None:
    for column, state in zip(STATES, ("visible", "not_visible", "delayed")):
        page.add("sqs_queue_messages", "Messages held", table[column], queue=label, state=state)
    if (queue := session.context.directory.queues.get(table["Name"])) is None:
        return
    throttle, now = queue.throttle, session.context.clock.seconds()
    for side, bucket in throttle.buckets.items():
        labels = {"queue": label, "action": _ACTIONS[side]}
        page.add("sqs_throttle_tokens_remaining", "Tokens left", bucket.tokens(now), **labels)
        page.add("sqs_throttled_requests_total", "Refusals", throttle.refusals[side], **labels)
    is_fifo = queue.name.endswith(FIFO_SUFFIX)
    for partition in await records(session, ShowPartitions(queue.name)) if is_fifo else ():
        for column, action in (("Sent", "send"), ("Received", "receive"), ("Deleted", "delete")):
            labels = {"queue": label, "partition": partition["Partition"], "action": action}
            page.add("sqs_partition_messages_total", "Messages", partition[column], **labels)


def _latencies(servers: list[Record]) -> Metric:
    meaning = "From a request's arrival to its answer, without the waits that it asked for"
    family = HistogramMetricFamily("uniform_server_latency_seconds", meaning, labels=["server"])
    for server in [each for each in servers if each["Address"]]:
        buckets = zip([*map(str, BOUNDS), "+Inf"], accumulate(server["Latencies"]))
        family.add_metric([server["Name"]], list(buckets), server["LatencyMs"] / 1000)
    return family
