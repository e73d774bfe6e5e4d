"""A row outside a table's segments: on its way in, through procs, or to another table."""

from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from uniform.actors.rows.documents import as_pushed
from uniform.actors.rows.ids import USUAL_PRIORITY, RowId
from uniform.actors.rows.stamps import RAW, WHOLE, documents, exact, unstamped
from uniform.grammar.values import Fields, from_json

_NO_UUID: Final = bytes(16)


class Placement:
    """Where and when a row's own columns ask for it to be queued."""

    def __init__(
        self,
        priority: int = USUAL_PRIORITY,
        delay_ms: int | None = None,
        run_at: int | None = None,
        has_group: bool = False,
    ) -> None:
        self.priority, self.has_group = priority, has_group
        self.delay_ms, self.run_at = delay_ms, run_at

    def due(self, now: int, wall: int, usual_delay_ms: int = 0) -> int:
        """A row's own delay, even of 0, stands in place of its table's."""
        if self.run_at is not None:
            return now + self.run_at - wall
        return now + (usual_delay_ms if self.delay_ms is None else self.delay_ms)


USUAL: Final = Placement()


@mypyc_attr(acyclic=True)
class Origin:
    """The row that a moving row is a copy of. The table that stores the copy has the journal remove
    the original in the same record, so a crash leaves exactly one of them."""

    def __init__(self, table: int, row_id: RowId) -> None:
        self.table, self.row_id = table, row_id


@mypyc_attr(acyclic=True)
class Row:
    """Never changed once another actor can see it. Given only a payload, that is its document."""

    def __init__(
        self,
        payload: bytes,
        form: int = WHOLE,
        uuid: bytes = _NO_UUID,
        created_at: int = 0,
        placement: Placement | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.payload, self.form = payload, form
        self.uuid, self.created_at = uuid, created_at
        # None until it has been read from the payload.
        self.placement = placement
        self.origin = origin

    def document(self) -> bytes:
        return documents([self.payload], self.form, self.uuid, self.created_at)[0]

    def fields(self, with_stamp: bool = True, decode: Callable[[bytes], Any] = from_json) -> Fields:
        """It is quicker without the stamp, and `u_body` may then be missing too."""
        if self.form == RAW and not with_stamp:
            return {}
        fields: Fields = decode(self.document() if with_stamp else self.payload)
        return fields

    @property
    def is_remade(self) -> bool:
        """Whether procs or a move have made its payload, with the stamp in it, and no client."""
        return self.form == WHOLE and self.uuid == _NO_UUID

    def as_pushed(self, is_exact: bool) -> bytes:
        """What Redis's list commands return."""
        if not is_exact:
            return as_pushed(self.document())
        if self.is_remade:
            payload, form, _, _ = unstamped(self.payload)
            return exact(payload, form)
        return exact(self.payload, self.form)

    def changed_to(self, document: bytes) -> "Row":
        return Row(document, origin=self.origin)

    def copy(self) -> "Row":
        """A new row with the same columns, whose arrival does not remove any other."""
        if self.origin is None:
            return self
        return Row(self.payload, self.form, self.uuid, self.created_at, self.placement)
