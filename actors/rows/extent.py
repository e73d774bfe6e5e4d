"""An extent: rows with consecutive ids, which share all their metadata but their UUIDs."""

from mypy_extensions import mypyc_attr

from uniform.actors.rows.documents import SPACE, as_pushed
from uniform.actors.rows.ids import RowId
from uniform.actors.rows.row import Row
from uniform.actors.rows.stamps import RAW, documents, exact
from uniform.actors.runtime.ids import UUID_BYTES


@mypyc_attr(acyclic=True)
class Extent:
    def __init__(
        self,
        first_id: RowId,
        first_seq: int,
        created_at: int,
        form: int,
        uuids: bytes,
        payloads: list[bytes],
        is_transient: bool = False,
    ) -> None:
        # `first_seq` counts the rows that its lane had before it, for SHOW LANES.
        self.first_id, self.first_seq = first_id, first_seq
        self.created_at, self.form = created_at, form
        self.uuids, self.payloads = uuids, payloads
        # A client is waiting on these very rows, so they are not journalled.
        self.is_transient = is_transient

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.first_id, self.first_seq, self.created_at, self.form, self.uuids, self.payloads

    def ids(self) -> range:
        return range(self.first_id, self.first_id + len(self.payloads))

    def row(self, at: int) -> Row:
        uuid = self.uuids[at * UUID_BYTES : (at + 1) * UUID_BYTES]
        return Row(self.payloads[at], self.form, uuid, self.created_at)

    def part(self, start: int, stop: int) -> "Extent":
        return Extent(
            self.first_id + start,
            self.first_seq + start,
            self.created_at,
            self.form,
            self.uuids[start * UUID_BYTES : stop * UUID_BYTES],
            self.payloads[start:stop],
            self.is_transient,
        )

    def documents(self) -> list[bytes]:
        return documents(self.payloads, self.form, self.uuids, self.created_at)

    def as_pushed(self, is_exact: bool) -> list[bytes]:
        """What Redis's list commands return."""
        if self.form == RAW:
            return self.payloads
        if is_exact:
            return [exact(payload, self.form) for payload in self.payloads]
        made = self.documents()
        for document in made:
            if document[0] == SPACE:
                return [as_pushed(each) for each in made]
        return made
