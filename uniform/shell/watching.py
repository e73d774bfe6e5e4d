"""The alerts; and `top` and `trace`, each of which runs until a key or Ctrl-C is pressed."""

import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prompt_toolkit.input import create_input
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from uniform.client.blocking import Client
from uniform.client.display import cell
from uniform.grammar.values import from_json

_Record = dict[str, Any]

_TRACE_MS = 200
_MOST_ALERTS = 5
# For each list: the columns shown, the counters shown as rates, and what sorts a row to the top.
_VIEWS = {
    "TABLES": (
        ("Ready", "Leased", "Delayed", "Waiting", "OldestMs"),
        ("Inserted", "Left"),
        "Ready",
    ),
    "WORKERS": (("State", "InHand", "Failed", "LastError"), ("Delivered",), "Failed"),
    "ACTORS": (("Kind", "Mailbox", "Errors"), ("Handled", "BusyMs"), "BusyMs/s"),
}


@contextmanager
def _keyboard() -> Iterator[Callable[[float], bool]]:
    """Gives a function that waits up to so many seconds for a key."""
    keys = create_input()
    with keys.raw_mode(), suppress(KeyboardInterrupt):
        yield lambda seconds: bool(
            select.select([keys.fileno()], [], [], seconds)[0] and keys.read_keys()
        )


def health(client: Client) -> list[Text]:
    """A line for each of the gravest alerts."""
    alerts = client.rows("SHOW ALERTS")
    lines = [_line_for(alert) for alert in alerts[:_MOST_ALERTS]]
    if len(alerts) > _MOST_ALERTS:
        lines.append(Text(f"and {len(alerts) - _MOST_ALERTS} more, which SHOW ALERTS lists"))
    return lines or [Text("Healthy: no alerts.", style="green")]


def _line_for(alert: _Record) -> Text:
    about = f"{alert['Kind']} {alert['Name']}: " if alert["Name"] else ""
    until = f"; next try at {alert['Until']}" if alert["Until"] else ""
    colour = "red" if alert["Severity"] == "critical" else "yellow"
    line = Text.assemble((alert["Severity"], colour), "  ", cell(about + alert["Detail"] + until))
    line.no_wrap, line.overflow = True, "ellipsis"
    return line


def top(client: Client, console: Console) -> None:
    earlier: dict[str, dict[object, _Record]] = {}
    then = time.monotonic()
    with _keyboard() as is_pressed, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            seconds, then = time.monotonic() - then, time.monotonic()
            parts: list[RenderableType] = ["Any key goes back to the shell.", *health(client), ""]
            most = max((console.height - 1 - len(parts)) // len(_VIEWS) - 3, 1)
            for topic, (columns, counters, order) in _VIEWS.items():
                records = _with_rates(
                    client, topic, counters, earlier.setdefault(topic, {}), seconds
                )
                records.sort(key=lambda record: -record[order])
                names = ["Name", *(f"{counter}/s" for counter in counters), *columns]
                parts += [_table(topic, names, records, most)] if records else []
            live.update(Group(*parts), refresh=True)
            if is_pressed(1):
                return


def _with_rates(
    client: Client,
    topic: str,
    counters: tuple[str, ...],
    last: dict[object, _Record],
    seconds: float,
) -> list[_Record]:
    rows = client.run(f"SHOW {topic}")
    records: list[_Record] = list(map(from_json, rows)) if isinstance(rows, list) else []
    for record in records:
        if topic == "TABLES":
            record["Left"] = (
                record["Inserted"] - record["Ready"] - record["Leased"] - record["Delayed"]
            )
        before = last.get(record.get("Id", record["Name"]), record)
        record |= {
            f"{c}/s": max(round((record[c] - before[c]) / (seconds or 1)), 0) for c in counters
        }
    last.clear()
    last |= {record.get("Id", record["Name"]): record for record in records}
    return records


def _table(topic: str, names: list[str], records: list[_Record], most: int) -> Table:
    part = f"{most} of " if len(records) > most else ""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, expand=True)
    for name in names:
        is_number = isinstance(records[0][name], int)
        heading = f"{topic} ({part}{len(records)})" if name == "Name" else name
        ratio = 1 if name == "LastError" else None
        table.add_column(
            heading, justify="right" if is_number else "left", no_wrap=True, ratio=ratio
        )
    for record in records[:most]:
        table.add_row(*(cell(record[name]) for name in names))
    table.caption = " "
    return table


def trace(client: Client, name: str, console: Console | None) -> None:
    """Without a console it prints JSON lines, until the process is interrupted."""

    def events() -> list[bytes]:
        rows = client.run(f"TRACE ACTOR {name} {_TRACE_MS}")
        return rows if isinstance(rows, list) else []

    while console is None:
        sys.stdout.buffer.writelines(row + b"\n" for row in events())
        sys.stdout.flush()
    with _keyboard() as is_pressed:
        console.print("Any key goes back to the shell.")
        while not is_pressed(0):
            for event in map(from_json, events()):
                line = event["Message"]
                if "Time" in event:
                    route = f"{event['Actor']} <- {event['From']}"
                    line = f"{event['Time'][11:23]}  {route}  {line}  {event['Micros']} µs"
                console.print(cell(line), soft_wrap=True)
