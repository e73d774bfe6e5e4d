"""The options that every worker has."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from uniform.grammar.formats.buffers import names_a_buffer
from uniform.grammar.formats.windows import Window
from uniform.grammar.limits import MAX_BURST, MAX_CONCURRENCY, MAX_DURATION_MS
from uniform.grammar.options.base import (
    Duration,
    Flag,
    Name,
    NameOrNone,
    Natural,
    Options,
    Text,
    Threshold,
    Timeout,
    bad_option,
)
from uniform.grammar.values import Fields

Burst = Annotated[int, Meta(ge=1, le=MAX_BURST, description=f"from 1 to {MAX_BURST}")]
Concurrency = Annotated[
    int, Meta(ge=1, le=MAX_CONCURRENCY, description=f"from 1 to {MAX_CONCURRENCY}")
]
Runs = Annotated[float, Meta(ge=-1, multiple_of=1, description="a whole number, or -1 for no end")]
Lease = Annotated[int, Meta(ge=100, le=MAX_DURATION_MS, description="100 or more milliseconds")]


class WorkerOptions(Options, frozen=True, kw_only=True):
    table: Name
    query: Text = ""
    dest_table: NameOrNone = ""
    plaintext: Flag = False
    frequency_ms: Duration = 1000
    burst: Burst = 1
    concurrency: Concurrency = 1
    max_runs: Runs = -1
    start_time: Text = ""
    end_time: Text = ""
    time_zone: Text = "UTC"
    latency_target_ms: Threshold = -1
    retries: Natural = 2
    retry_delay_ms: Timeout = 1000
    timeout_ms: Timeout = 30_000
    lease_ms: Lease = 30_000
    paused: Flag = False

    def __post_init__(self) -> None:
        self.window()
        for option, table in self.outputs():
            if names_a_buffer(table):
                raise bad_option(option, "cannot be a buffer")
            if table == self.table:
                raise bad_option(option, "cannot be the worker's own Table")

    def window(self) -> Window | None:
        return Window.of(self.start_time, self.end_time, self.time_zone)

    def source(self) -> str:
        """The table that its Query is about."""
        return self.table

    def selection(self) -> str:
        return self.query

    def statement(self) -> str:
        """What it runs for each row, if it is that kind of worker."""
        return ""

    def outputs(self) -> Iterator[tuple[str, str]]:
        """Its other tables here, each with the option that names it."""
        if self.dest_table:
            yield "DestTable", self.dest_table


class WorkerSpec(Struct, frozen=True):
    name: str
    kind: str
    options: WorkerOptions
    # That of the session which started it.
    metadata: Fields
