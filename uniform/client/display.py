"""Results as text: JSON lines for programs, tables for people."""

from itertools import chain

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uniform.actors.messages.results import PLAYBOOK_COLUMNS, Affected, Result, Rows, Scalar, Stored
from uniform.client.wording import counted
from uniform.grammar.values import Value, from_json, to_text

_NARROWEST_COLUMN = 12


def as_json_lines(result: Result) -> bytes:
    if playbook := _as_playbook(result):
        return playbook
    if isinstance(result, Affected):
        result = Scalar("affected", result.count)
    if isinstance(result, Scalar):
        result = result.as_rows()
    rows = result.rows if isinstance(result, Rows) else []
    return b"".join(msgspec.json.format(row, indent=-1) + b"\n" for row in rows)


def as_tables(result: Result) -> bytes:
    if playbook := _as_playbook(result):
        return playbook
    if isinstance(result, Scalar):
        result = result.as_rows()
    if isinstance(result, (Stored, Affected)):
        return f"OK, {counted(result.count)}\n".encode()
    if not isinstance(result, Rows):
        return b"OK\n"
    records = list(map(from_json, result.rows))
    names = list(dict.fromkeys(chain.from_iterable(records)))
    console = Console(force_terminal=True, highlight=False)
    with console.capture() as captured:
        if len(names) * _NARROWEST_COLUMN > console.width:
            for record in records:
                console.print(_table(["Column", "Value"], list(map(list, record.items()))))
        elif records:
            console.print(_table(names, [list(map(record.get, names)) for record in records]))
        console.print(counted(len(records)))
    return captured.get().encode()


def _as_playbook(result: Result) -> bytes:
    if not (isinstance(result, Rows) and result.columns is PLAYBOOK_COLUMNS):
        return b""
    return "".join(f"{from_json(row)['Playbook']}\n" for row in result.rows).encode()


def _table(names: list[str], rows: list[list[Value]]) -> Table:
    table = Table(box=box.ROUNDED)
    for name in names:
        # Folded, never cut: a popped row cannot be asked for again.
        table.add_column(cell(name), overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    return table


def cell(value: Value) -> Text:
    """A row's text is neither markup nor a command to the terminal."""
    if value is None:
        return Text("NULL", style="dim")
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in to_text(value)))
