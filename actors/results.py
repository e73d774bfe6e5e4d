"""What a statement gives back, before a protocol puts it in its own form."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

from uniform.grammar.errors import UniformError
from uniform.grammar.values import Value, to_json


class Rows(Struct, gc=False):
    """JSON objects. `columns` is empty when the rows themselves say what columns there are."""

    rows: list[bytes]
    columns: tuple[str, ...] = ()


class Scalar(Struct, gc=False):
    label: str
    value: int | str

    def as_rows(self) -> Rows:
        return report([{self.label: self.value}])


class Stored(Struct, gc=False):
    count: int
    length: int


class Affected(Struct, gc=False):
    count: int


class Moved(Struct):
    """For each row offered by another table, why it was refused, or None."""

    refusals: list[UniformError | None]


class Done(Struct, gc=False):
    pass


Result: TypeAlias = Rows | Scalar | Stored | Affected | Moved | Done
Outcome: TypeAlias = Result | UniformError


def report(records: Iterable[Mapping[str, Value]], columns: Iterable[str] = ()) -> Rows:
    return Rows([to_json(record) for record in records], tuple(columns))
