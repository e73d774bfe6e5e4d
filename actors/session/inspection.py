"""SHOW ACTORS, INSPECT ACTOR and TRACE ACTOR."""

from collections import Counter
from collections.abc import Iterator

from uniform.actors.messages.results import Rows, report
from uniform.actors.runtime.system import ActorCell, ReactorBase
from uniform.actors.session.session import Session
from uniform.actors.shared.tracer import TRACE_COLUMNS, Tracer
from uniform.grammar import statements as st
from uniform.grammar.errors import no_such
from uniform.grammar.values import Fields, from_json


def show_actors(base: ReactorBase) -> Rows:
    """Each comes after its supervisor."""

    def family(cell: ActorCell) -> Iterator[ActorCell]:
        yield cell
        for child in cell.children.values():
            yield from family(child)

    roots = (cell for cell in base.cells.values() if cell.parent is None)
    mail = _mailboxes(base)
    return report(_figures(cell, mail) for root in roots for cell in family(root))


async def inspect_actor(session: Session, name: str | int) -> Rows:
    base, shown = session.context.base, []
    for cell in _called(base, name):
        figures = _figures(cell, _mailboxes(base))
        figures |= {"Children": len(cell.children), "Timers": len(cell.timers)}
        if topic := {"table": "TABLES", "chain": "PROCS", "worker": "WORKERS"}.get(cell.kind):
            listed = await session.mailbox.ask_catalog(st.Show(topic))
            rows = list(map(from_json, listed.rows)) if isinstance(listed, Rows) else []
            own = [row for row in rows if row["Src" if topic == "PROCS" else "Name"] == cell.name]
            figures |= {"Procs": own} if topic == "PROCS" else next(iter(own), {})
        shown.append(figures)
    return report(shown)


async def trace_actor(session: Session, name: str | int, seconds: float) -> Rows:
    cells, tracer = _called(session.context.base, name), session.tracer
    if tracer is None or not tracer.follows(cells):
        tracer = session.tracer = Tracer(session.context, cells)
    tracer.keep_for(seconds)
    await session.mailbox.sleep(seconds)
    return report(tracer.collect(), TRACE_COLUMNS)


def _called(base: ReactorBase, name: str | int) -> list[ActorCell]:
    """A table, its chain and a worker may share a name."""
    if cells := [cell for cell in base.cells.values() if name in (cell.name, cell.number)]:
        return cells
    raise no_such("Actor", str(name), (cell.name for cell in base.cells.values()))


def _mailboxes(base: ReactorBase) -> Counter[object]:
    return Counter(base.undelivered())


def _figures(cell: ActorCell, mail: Counter[object]) -> Fields:
    return {
        "Name": cell.name,
        "Kind": cell.kind,
        "Id": cell.number,
        "Supervisor": cell.parent.name if cell.parent else None,
        "Mailbox": mail[cell.number],
        "Handled": cell.handled,
        "Errors": cell.errors,
        "BusyMs": round(cell.busy * 1000),
    }
