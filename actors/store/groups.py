"""Message groups: the order in which rows may leave a FIFO table, or should leave a shared one.

The rows themselves stay in their lanes. These only choose among them, and are told of each change.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from sortedcontainers import SortedList

from uniform.actors.rows.entries import MISS, Entry, row_of
from uniform.grammar.options.attributes import Settings
from uniform.grammar.values import to_text

_FNV_OFFSET, _FNV_PRIME = 2166136261, 16777619


class _Named(Struct):
    MessageGroupId: Any = None


_read_name = msgspec.json.Decoder(_Named, float_hook=str).decode


def names_a_group(entry: Entry) -> bool:
    return b'"MessageGroupId"' in entry


def _group_named_in(entry: Entry) -> str:
    name = _read_name(row_of(entry)).MessageGroupId
    return "" if name is None else to_text(name)


def fnv1a(data: bytes) -> int:
    digest = _FNV_OFFSET
    for byte in data:
        digest = (digest ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return digest


class Partition(Struct):
    number: int
    # Its groups whose oldest row is ready, in the order in which that came about.
    open: "OrderedDict[str, _Group]"
    sent: int = 0
    received: int = 0
    deleted: int = 0


class _Group(Struct):
    name: str
    partition: Partition
    # Every row that it still has, oldest first, and whether each is ready.
    rows: OrderedDict[Entry, bool]


class FifoGroups:
    """A row may leave only along with, or after, every older row of its group."""

    def __init__(self, settings: Settings) -> None:
        self.partitions = [Partition(n, OrderedDict()) for n in range(settings.partitions)]
        self._mask = settings.partitions - 1 if settings.spreads_groups else 0
        self._groups: dict[str, _Group] = {}
        self._group_of: dict[Entry, _Group] = {}
        self._first_partition = 0

    @property
    def has_open(self) -> bool:
        return any(partition.open for partition in self.partitions)

    def is_first(self, entry: Entry) -> bool:
        return next(iter(self._group_of[entry].rows)) is entry

    def takeable(self, is_wanted: Callable[[Entry], bool]) -> Iterator[Entry]:
        """A blocked group costs nothing here, however long its backlog."""
        first = self._first_partition
        for partition in self.partitions[first:] + self.partitions[:first]:
            for group in partition.open.values():
                for entry, is_ready in group.rows.items():
                    if not (is_ready and is_wanted(entry)):
                        yield MISS
                        break
                    yield entry

    def note_ready(self, entry: Entry) -> None:
        group = self._group_of.get(entry) or self._join(entry)
        group.rows[entry] = True
        self._review(group)

    def note_out(self, entry: Entry) -> None:
        group = self._group_of[entry]
        group.rows[entry] = False
        group.partition.received += 1
        self._first_partition = (group.partition.number + 1) % len(self.partitions)
        self._review(group)

    def note_gone(self, entry: Entry) -> Entry | None:
        """The row, if any, that has thereby come to the head of its group."""
        if (group := self._group_of.pop(entry, None)) is None:
            return None
        del group.rows[entry]
        group.partition.deleted += 1
        if not group.rows:
            del self._groups[group.name]
        return next(iter(group.rows)) if self._review(group) else None

    def clear(self) -> None:
        self._groups.clear()
        self._group_of.clear()
        for partition in self.partitions:
            partition.open.clear()

    def _join(self, entry: Entry) -> _Group:
        name = _group_named_in(entry)
        if (group := self._groups.get(name)) is None:
            partition = self.partitions[fnv1a(name.encode()) & self._mask if self._mask else 0]
            group = self._groups[name] = _Group(name, partition, OrderedDict())
        self._group_of[entry] = group
        group.partition.sent += 1
        # Only a row that was on its way to a dead-letter table can come back from nowhere.
        if group.rows and entry < next(iter(group.rows)):
            group.rows[entry] = True
            group.rows.move_to_end(entry, last=False)
        elif group.rows and entry < next(reversed(group.rows)):
            group.rows = OrderedDict(sorted([*group.rows.items(), (entry, True)]))
        return group

    @staticmethod
    def _review(group: _Group) -> bool:
        is_open = next(iter(group.rows.values()), False)
        if is_open:
            group.partition.open[group.name] = group
        else:
            group.partition.open.pop(group.name, None)
        return is_open


class FairGroups:
    """Groups take turns, so that one with a backlog does not delay the others. Rows that name no
    group share one turn."""

    def __init__(self, without_a_group: list[Entry]) -> None:
        self._ready: OrderedDict[str, SortedList[Entry]] = OrderedDict()
        if without_a_group:
            self._ready[""] = SortedList(without_a_group)
        self._tenant_of: dict[Entry, str] = {}

    def in_turn(self) -> Iterator[Entry]:
        later: deque[Iterator[Entry]] = deque()
        for rows in self._ready.values():
            later.append(entries := iter(rows))
            yield next(entries)
        while later:
            if (entry := next(entries := later.popleft(), None)) is not None:
                later.append(entries)
                yield entry

    def note_ready(self, entry: Entry) -> None:
        name = self._tenant_of[entry] = _group_named_in(entry)
        if (rows := self._ready.get(name)) is None:
            rows = self._ready[name] = SortedList()
        rows.add(entry)

    def note_out(self, entry: Entry) -> None:
        name = self._tenant_of.pop(entry, "")
        self._ready[name].remove(entry)
        if self._ready[name]:
            self._ready.move_to_end(name)
        else:
            del self._ready[name]

    def note_gone(self, entry: Entry) -> Entry | None:
        return None

    def clear(self) -> None:
        self._ready.clear()
        self._tenant_of.clear()
