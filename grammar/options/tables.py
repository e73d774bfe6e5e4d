"""The options of tables and indexes."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.declarations import read_declarations
from uniform.grammar.limits import MAX_DURATION_MS, MAX_NAME_CHARS, MAX_RESULT_COLUMNS, MAX_TAGS
from uniform.grammar.options.base import (
    Duration,
    Flag,
    Forced,
    Name,
    NameOrNone,
    Natural,
    Options,
    Positive,
    Timeout,
    bad_option,
)

AttributeMap = Annotated[dict[str, Any], Meta(description="an object of SQS attributes")]
TagMap = Annotated[
    dict[Annotated[str, Meta(min_length=1, max_length=128)], Annotated[str, Meta(max_length=256)]],
    Meta(
        max_length=MAX_TAGS,
        description="an object of names of up to 128 characters and texts of 256",
    ),
]
ColumnMap = Annotated[
    dict[Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS)], str],
    Meta(max_length=MAX_RESULT_COLUMNS, description='an object such as {"kind": "varchar(20)"}'),
]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
# These are set and cleared together.
DEAD_LETTER_OPTIONS = ("MaxAttempts", "DeadLetterTable")


class TableOptions(Options, frozen=True, kw_only=True):
    FIXED: ClassVar[tuple[str, ...]] = ("Stream", "GroupOf")

    size: Positive = 1000
    force_limit: Forced = -1
    force_offset: Forced = -1
    max_scan_time_ms: Duration = 0
    long_poll_max_clients: Natural = 200
    buffer_size: Natural = 0
    buffer_long_poll_ms: Duration = 2000
    silent: Flag = False
    aging_ms: Duration = 60_000
    retention_ms: Duration = 0
    max_attempts: Natural = 0
    dead_letter_table: NameOrNone = ""
    plaintext: Flag = False
    backoff_ms: Duration = 0
    max_backoff_ms: Duration = 3_600_000
    backoff_jitter: Share = 0
    dedup_key: NameOrNone = ""
    dedup_window_ms: Timeout = 300_000
    backlog_alert_ms: Duration = 300_000
    exact: Flag = False
    stream: Flag = False
    group_of: NameOrNone = ""
    pending_timeout_ms: Duration = 0
    # Any value may be given; the catalog checks them, and keeps them as text.
    attributes: AttributeMap = msgspec.field(default_factory=dict)
    tags: TagMap = msgspec.field(default_factory=dict)
    columns: ColumnMap = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if bool(self.max_attempts) != bool(self.dead_letter_table):
            cause = "MaxAttempts and DeadLetterTable go together: set or clear both at once"
            about = "MaxAttempts" if self.max_attempts else "DeadLetterTable"
            raise UniformError(Code.BAD_OPTION, cause, about)
        read_declarations(self.columns)
        if self.backoff_ms > self.max_backoff_ms:
            raise bad_option("BackoffMs", f"cannot be over MaxBackoffMs, {self.max_backoff_ms}")
        if self.columns and self.is_exact():
            raise bad_option("Columns", "changes rows, so is not for an Exact table or a stream")
        if self.stream and self.group_of:
            raise bad_option("GroupOf", "is for the table of a group, and Stream for its stream's")
        if self.pending_timeout_ms and not (self.stream or self.group_of):
            raise bad_option("PendingTimeoutMs", "is for a Stream, or a GroupOf one")

    def is_exact(self) -> bool:
        return self.exact or self.stream or self.group_of != ""

    def pending_ms(self) -> int:
        """How long a consumer's lease lasts."""
        return self.pending_timeout_ms or MAX_DURATION_MS


class IndexOptions(Options, frozen=True, kw_only=True):
    ALIASES: ClassVar[Mapping[str, str]] = {"column": "key"}

    table: Name
    key: Name
    unique: Flag = False


def primary_index_of(table: str) -> str:
    """MySQL clients are shown a unique index of this name as the PRIMARY KEY."""
    return f"{table}_primary"
