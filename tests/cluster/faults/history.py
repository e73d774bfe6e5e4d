"""What the clients of a fault test asked, and were told. All times are of one monotonic clock."""

from msgspec import Struct

ANSWERED, REFUSED, UNANSWERED = "answered", "refused", "unanswered"
NEVER = float("inf")


class Call(Struct):
    # push, pop, lease or ack; or another word for one that moves no rows.
    kind: str
    table: str
    # The numbers of the rows that it pushed, got or acknowledged.
    rows: list[int]
    start: float
    # When the reply came, or the node closed the connection. NEVER if the client gave up first.
    end: float = NEVER
    outcome: str = UNANSWERED
    node: str = ""
    # In which the node led when the connection was made, or 0. SQS cannot ask.
    epoch: int | None = None
    lease_seconds: float = 0


class Fault(Struct):
    kind: str
    start: float
    healed: float = NEVER
    # When one node led again, with the two others as its standbys.
    settled: float = NEVER
    # Whether it came at the very moment that its kind names.
    is_on_time: bool = False


class History(Struct):
    calls: list[Call] = []
    faults: list[Fault] = []
    # What went wrong that no client's calls would show, such as a crash.
    mishaps: list[str] = []
