"""Finishes a read whose rows MIRROR_ON_READ is to copy."""

from thespian.actors import ActorAddress

from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import Finished, ToMirror
from uniform.actors.rows.taken import Taken
from uniform.actors.session.state import SessionState


async def finish_with_copies(
    session: SessionState, finish: msg.Finish, to_mirror: list[ToMirror]
) -> Taken | None:
    """Raises UniformError if a copy is refused. The rows are then still reserved, as they are if
    nothing is left to copy."""
    routes = session.directory.routes
    copies: list[tuple[ActorAddress, msg.MirrorRead]] = []
    for each in to_mirror:
        rows = [row for at, row in each.rows.items() if finish.fates[at] is not msg.Fate.RETURNED]
        if rows and (route := routes.get(each.table)) and route.has_read_procs:
            copies.append((route.reads, msg.MirrorRead(each.table, each.procs, rows)))
    if copies and (source := routes.get(finish.table)):
        chain, first = copies[0]
        done = await session.ask(chain, msg.FinishRead(first.table, finish, source.table, copies))
        return done.taken if isinstance(done, Finished) else None
    return None
