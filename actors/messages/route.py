"""Where a table's statements are sent."""

from thespian.actors import ActorAddress

from uniform.grammar.options.procs import ProcSpec


class Route:
    """Writes and reads go to the table itself unless procs of their side stand in the way. It is
    never changed, but replaced."""

    def __init__(
        self,
        table: ActorAddress,
        writes: ActorAddress,
        reads: ActorAddress,
        is_plain: bool = True,
        has_read_procs: bool = False,
        procs: tuple[ProcSpec, ...] = (),
        read_sources: tuple[str, ...] = (),
        frontend: ActorAddress | None = None,
        is_buffer: bool = False,
        is_stream: bool = False,
        poll_ms: int = 0,
    ) -> None:
        self.table, self.writes, self.reads = table, writes, reads
        self.is_plain, self.has_read_procs, self.procs = is_plain, has_read_procs, procs
        # The other tables from which a read of this one can come, and so its receipts.
        self.read_sources = read_sources
        # The chain, if it has a FRONTEND_IO_MIX. Only web requests are shown to that.
        self.frontend = frontend
        self.is_buffer, self.is_stream = is_buffer, is_stream
        # How long an empty pop waits of its own accord, as one from a buffer does.
        self.poll_ms = poll_ms
