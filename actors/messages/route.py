"""Where a table's statements are sent."""

from msgspec import Struct
from thespian.actors import ActorAddress

from uniform.grammar.options.procs import ProcSpec


class Route(Struct, frozen=True):
    """Writes and reads go to the table itself unless procs of their side stand in the way."""

    table: ActorAddress
    writes: ActorAddress
    reads: ActorAddress
    is_plain: bool = True
    has_read_procs: bool = False
    procs: tuple[ProcSpec, ...] = ()
    # The other tables from which a read of this one can come, and so its receipts.
    read_sources: tuple[str, ...] = ()
    # The chain, if it has a FRONTEND_IO_MIX. Only web requests are shown to that.
    frontend: ActorAddress | None = None
    is_buffer: bool = False
    is_stream: bool = False
    # How long an empty pop waits of its own accord, as one from a buffer does.
    poll_ms: int = 0
