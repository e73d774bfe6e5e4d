"""A remote table cannot be asked to pass over rows that have none of a Query's columns."""

from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, PermanentError, Sink
from uniform.grammar.expressions import Column
from uniform.grammar.predicates import has_any
from uniform.grammar.values import from_json


class SelectedSink(Sink):
    """Fails such a row, which would otherwise arrive as NULLs and be deleted over there."""

    def __init__(self, sink: Sink, columns: tuple[Column, ...]) -> None:
        self._sink, self._columns = sink, columns

    def rows_at_once(self) -> int:
        return self._sink.rows_at_once()

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        fit = [at for at, row in enumerate(rows) if has_any(self._columns, from_json(row.whole))]
        failures = await self._sink.deliver([rows[at] for at in fit]) if fit else {}
        lacking = PermanentError("the row has none of the columns that the Query selects")
        unfit: dict[int, DeliveryError] = dict.fromkeys({*range(len(rows))} - {*fit}, lacking)
        return unfit | {fit[at]: failure for at, failure in failures.items()}
