"""A run of XADDs, and its outcome."""

from msgspec.structs import replace
from mypy_extensions import mypyc_attr

from uniform.actors.messages.runs import Counts, Run
from uniform.actors.messages.streams import AddEntry
from uniform.grammar.errors import UniformError


@mypyc_attr(acyclic=True)
class Adds(Run):
    """An XADD, once with each of these in place of its last value. Answered with `NewIds`."""

    def __init__(self, add: AddEntry, values: list[bytes]) -> None:
        self.table, self.size, self.add, self.values = add.table, len(values), add, values

    def __getnewargs__(self) -> tuple[object, ...]:
        return self.add, self.values

    def first(self) -> AddEntry:
        return replace(self.add, words=[*self.add.words[:-1], self.values[0]])

    def after(self, count: int) -> "Adds":
        return Adds(self.add, self.values[count:])


@mypyc_attr(acyclic=True)
class NewIds(Counts):
    """Each XADD's count is 1, and `ids` has its id as spelt."""

    def __init__(self, ids: list[bytes | UniformError]) -> None:
        super().__init__([1 if isinstance(each, bytes) else each for each in ids], True)
        self.ids = ids
