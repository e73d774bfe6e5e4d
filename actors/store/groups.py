"""Message groups: the order in which rows may leave a FIFO table, or should leave a shared one.

The rows themselves stay in their lanes. These only choose among them, and are told of each change.
"""

from array import array
from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Final

from sortedcontainers import SortedList

from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import EXHAUSTED, GONE, READY, RowState
from uniform.grammar.options.attributes import Settings

_FNV_OFFSET: Final = 2166136261
_FNV_PRIME: Final = 16777619


def fnv1a(data: bytes) -> int:
    digest = _FNV_OFFSET
    for byte in data:
        digest = (digest ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return digest


class Groups:
    def note(self, name: str, row_id: RowId, old: RowState, new: RowState) -> RowId:
        """Called after the change; a new row was GONE. Gives the row, if any, that can now leave
        because this one no longer stands before it."""
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError


class _Members:
    """The ids of one group, oldest first. One that has left is negated, until many have."""

    def __init__(self, first: RowId) -> None:
        self.ids = array("q", [first])
        self.head = 0
        self.count = 1

    def add(self, row_id: RowId) -> bool:
        """Whether it is new to the group."""
        ids = self.ids
        at = len(ids) if row_id > abs(ids[-1]) else bisect_left(ids, row_id, key=abs)
        if at < len(ids) and abs(ids[at]) == row_id:
            if ids[at] > 0:
                return False
            ids[at] = row_id
        else:
            ids.insert(at, row_id)
        self.head = min(self.head, at)
        self.count += 1
        return True

    def remove(self, row_id: RowId) -> bool:
        """Whether it was in the group."""
        ids = self.ids
        at = self.head if ids[self.head] == row_id else bisect_left(ids, row_id, key=abs)
        if at == len(ids) or ids[at] != row_id:
            return False
        ids[at] = -row_id
        self.count -= 1
        if len(ids) > 2 * self.count + 16:
            self.ids, self.head = array("q", [each for each in ids if each > 0]), 0
        while self.count and self.ids[self.head] < 0:
            self.head += 1
        return True


class Partition:
    def __init__(self, number: int) -> None:
        self.number = number
        self.sent = self.received = self.deleted = 0
        # Its groups whose oldest row is ready, in the order in which that came about.
        self.open: OrderedDict[str, _Members] = OrderedDict()
        self.blocked: dict[str, _Members] = {}


class FifoGroups(Groups):
    """A row may leave only along with, or after, every older row of its group."""

    def __init__(self, settings: Settings, lanes: Lanes) -> None:
        self.partitions = [Partition(number) for number in range(settings.partitions)]
        self._mask = settings.partitions - 1 if settings.spreads_groups else 0
        self._lanes = lanes
        self._first_partition = 0

    @property
    def has_open(self) -> bool:
        return any([len(partition.open) > 0 for partition in self.partitions])

    def is_first(self, name: str, row_id: RowId) -> bool:
        members = self._partition_of(name).open.get(name)
        return members is not None and members.ids[members.head] == row_id

    def takeable(self, is_wanted: Callable[[RowId], bool]) -> Iterator[RowId]:
        """A blocked group costs nothing here, however long its backlog."""
        first = self._first_partition
        for partition in self.partitions[first:] + self.partitions[:first]:
            for members in partition.open.values():
                for at in range(members.head, len(members.ids)):
                    row_id = members.ids[at]
                    if row_id < 0:
                        continue
                    if not (self._lanes.state_of(row_id) is READY and is_wanted(row_id)):
                        yield MISS
                        break
                    yield row_id

    def note(self, name: str, row_id: RowId, old: RowState, new: RowState) -> RowId:
        partition = self._partition_of(name)
        members = partition.open.get(name) or partition.blocked.get(name)
        if members is None:
            if new is READY:
                partition.open[name] = _Members(row_id)
                partition.sent += 1
            return MISS
        if new is READY and members.add(row_id):
            partition.sent += 1
        if old is READY:
            partition.received += 1
            self._first_partition = (partition.number + 1) % len(self.partitions)
        # When its head leaves, a group goes to the back of the line.
        self._file(partition, name, members)
        if not ((new is GONE or new is EXHAUSTED) and members.remove(row_id)):
            return MISS
        partition.deleted += 1
        is_open = self._file(partition, name, members)
        return members.ids[members.head] if is_open else MISS

    def clear(self) -> None:
        for partition in self.partitions:
            partition.open.clear()
            partition.blocked.clear()

    def _file(self, partition: Partition, name: str, members: _Members) -> bool:
        """Under open or blocked, or nowhere if it is empty. Says whether it is open."""
        is_open = members.count > 0 and self._lanes.state_of(members.ids[members.head]) is READY
        if is_open:
            partition.open[name] = members
        else:
            partition.open.pop(name, None)
        if is_open or members.count == 0:
            partition.blocked.pop(name, None)
        else:
            partition.blocked[name] = members
        return is_open

    def _partition_of(self, name: str) -> Partition:
        return self.partitions[fnv1a(name.encode()) & self._mask if self._mask else 0]


class FairGroups(Groups):
    """Groups take turns, so that one with a backlog does not delay the others. Rows that name no
    group share one turn."""

    def __init__(self, without_a_group: list[RowId]) -> None:
        self._ready: OrderedDict[str, SortedList[RowId]] = OrderedDict()
        if without_a_group:
            self._ready[""] = SortedList(without_a_group)

    def in_turn(self) -> Iterator[RowId]:
        later: deque[Iterator[RowId]] = deque()
        for rows in self._ready.values():
            later.append(ids := iter(rows))
            yield next(ids)
        while later:
            ids = later.popleft()
            if (row_id := next(ids, MISS)) != MISS:
                later.append(ids)
                yield row_id

    def note(self, name: str, row_id: RowId, old: RowState, new: RowState) -> RowId:
        if new is READY:
            if name not in self._ready:
                self._ready[name] = SortedList()
            self._ready[name].add(row_id)
        elif old is READY:
            self._ready[name].remove(row_id)
            if self._ready[name]:
                self._ready.move_to_end(name)
            else:
                del self._ready[name]
        return MISS

    def clear(self) -> None:
        self._ready.clear()
