"""Every bound on what a client controls. docs/limits.md lists them for users."""

from dataclasses import dataclass
from typing import Final

MIB: Final = 1024 * 1024


@dataclass(slots=True)
class Limits:
    """The limits that the command line can change. It does so once, before anything is served."""

    row_bytes: int = 16 * MIB
    request_bytes: int = 64 * MIB
    header_bytes: int = 64 * 1024
    gunzip_bytes: int = 64 * MIB
    nesting: int = 64
    connections: int = 10_000
    # What one row may take once it is decoded: a quarter of the memory limit.
    decoded_bytes: int = 2**60

    @property
    def stored_bytes(self) -> int:
        """After transforms. It leaves room for the base64 of the largest value, and then some."""
        return 2 * self.row_bytes

    @property
    def body_bytes(self) -> int:
        """So that a web request's base64, with its headers, is a row."""
        return min(self.row_bytes * 12_000_000 // (16 * MIB), self.request_bytes)


LIMITS: Final = Limits()

MAX_INLINE_BYTES: Final = 64 * 1024
# The largest batch, with every byte spelt in six.
MAX_SQS_BODY_BYTES: Final = 6 * MIB + 512 * 1024
MAX_HOPS: Final = 64
MAX_COPIES: Final = 1024
MAX_BURST: Final = 100_000
MAX_CONCURRENCY: Final = 1024
# A worker splits a burst that is larger into several deliveries.
MAX_DELIVERY_BYTES: Final = 8 * MIB
MAX_TAGS: Final = 1000
# As on AWS: past this many leases, a receive gives nothing.
MAX_IN_FLIGHT = 120_000
# In one Redis command.
MAX_KEYS: Final = 10_000
MAX_CONSUMERS: Final = 10_000
MAX_NAME_CHARS: Final = 255
MAX_PATTERN_CHARS: Final = 1024
# In an option: the journal holds signed 64-bit integers.
MAX_NUMBER: Final = 2**63 - 1
MAX_DURATION_MS: Final = 10 * 365 * 24 * 3600 * 1000

# Literals in a statement, or arguments of a RESP command.
MAX_VALUES: Final = 1024 * 1024
# What the parser itself reads; the rows of an INSERT after the first do not count.
MAX_TOKENS: Final = 25_000

# A query of information_schema, and the memory and processor time that it may take.
MAX_SCHEMA_QUERY_CHARS: Final = 16 * 1024
MAX_SCHEMA_QUERY_BYTES: Final = 64 * 1024 * 1024
MAX_SCHEMA_QUERY_SECONDS = 0.25

MAX_CACHED_PLANS: Final = 1024
MAX_CACHED_SHAPE_CHARS: Final = 2048
MAX_PREPARED_STATEMENTS: Final = 16_382
MAX_RESULT_COLUMNS: Final = 1024
MAX_USER_VARIABLES: Final = 256
MAX_VARIABLE_CHARS: Final = 64 * 1024

# A client with this much of its replies unread gets no more until it reads.
MAX_UNREAD_REPLY_BYTES: Final = MIB

# How many backups and exports may be open at once, and how long one may go unread.
MAX_BACKUPS: Final = 4
BACKUP_IDLE_SECONDS: Final = 600
# What may change while a backup's snapshot is being gathered.
MAX_BACKUP_RECORD_BYTES = 256 * MIB

# How long a closing connection has for its last reply, and a stopping worker for its delivery.
GRACE_SECONDS: Final = 5
# A refused push or a proc's failure stays an alert for so long, if nothing is tried after it.
FAILURE_ALERT_MS: Final = 300_000
