"""Message groups: the order in which rows may leave a FIFO table, or should leave a shared one.

The rows themselves stay in their lanes. These only choose among them, and are told of each change.
"""

from array import array
from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from sortedcontainers import SortedList

from uniform.actors.rows.ids import MISS, RowId
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import EXHAUSTED, GONE, READY, RowState
from uniform.actors.runtime.memory import untracked
from uniform.actors.store.slots import NO_SLOT, Slots
from uniform.grammar.options.attributes import Settings

_FNV_OFFSET: Final = 2166136261
_FNV_PRIME: Final = 16777619
_BLOCKED: Final = -1
# A partition that empties gives back its arrays, if they have more slots than this.
_SLOTS_KEPT: Final = 1024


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


class _Members(array):  # type: ignore[type-arg]
    """The ids of one group, oldest first. One that has left is negated, until many have."""

    __slots__ = ("head", "live")
    head: int
    live: int

    @classmethod
    def of_two(cls, first: RowId, second: RowId) -> "_Members":
        members = cls("q", sorted([first, second]))
        members.head, members.live = 0, 2
        return members

    def admit(self, row_id: RowId) -> bool:
        """Whether it is new to the group."""
        at = len(self) if row_id > abs(self[-1]) else bisect_left(self, row_id, key=abs)
        if at < len(self) and abs(self[at]) == row_id:
            if self[at] > 0:
                return False
            self[at] = row_id
        else:
            self.insert(at, row_id)
        self.head = min(self.head, at)
        self.live += 1
        return True

    def discard(self, row_id: RowId) -> bool:
        """Whether it was in the group, which has others."""
        at = self.head if self[self.head] == row_id else bisect_left(self, row_id, key=abs)
        if at == len(self) or self[at] != row_id:
            return False
        self[at] = -row_id
        self.live -= 1
        if len(self) > 2 * self.live + 16:
            self[:], self.head = array("q", [each for each in self if each > 0]), 0
        while self[self.head] < 0:
            self.head += 1
        return True


class Partition:
    """There may be a group for every row, so a group is only a slot in some arrays.

    It is known by the 64-bit hash of its name, which is keyed at random. Two that collided would
    leave in one order, as one group."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.sent = self.received = self.deleted = 0
        self.clear()

    def clear(self) -> None:
        self.open_count = 0
        self.slots = Slots()
        # Each group's oldest row, and all its rows if it has more than one.
        self.heads = array("q", [MISS])
        self._members: list[_Members | None] = untracked([None])
        # A ring, through NO_SLOT, of the open groups: those whose oldest row is ready, in the order
        # in which that came about.
        self._before, self._after = array("i", [NO_SLOT]), array("i", [NO_SLOT])

    def open_groups(self) -> Iterator[Iterable[RowId]]:
        """The ids of each, oldest first. Those of rows that have left are negative."""
        slot = self._after[NO_SLOT]
        while slot:
            members = self._members[slot]
            if members is None:
                yield (self.heads[slot],)
            else:
                yield map(members.__getitem__, range(members.head, len(members)))
            slot = self._after[slot]

    def is_open(self, slot: int) -> bool:
        return self._after[slot] != _BLOCKED

    def set_open(self, slot: int, is_open: bool) -> None:
        before, after = self._before, self._after
        if is_open == (after[slot] != _BLOCKED):
            return
        if is_open:
            last = before[NO_SLOT]
            before[slot], after[slot] = last, NO_SLOT
            after[last] = before[NO_SLOT] = slot
        else:
            after[before[slot]], before[after[slot]] = after[slot], before[slot]
            after[slot] = _BLOCKED
        self.open_count += 1 if is_open else -1

    def begin_group(self, key: int, row_id: RowId) -> None:
        slot = self.slots.add(key)
        if slot == len(self.heads):
            self.heads.append(MISS)
            self._members.append(None)
            self._before.append(_BLOCKED)
            self._after.append(_BLOCKED)
        self.heads[slot] = row_id
        self.set_open(slot, True)
        self.sent += 1

    def add(self, slot: int, row_id: RowId) -> None:
        """Unless the group has it already."""
        members, head = self._members[slot], self.heads[slot]
        if members is None and row_id != head:
            self._members[slot] = _Members.of_two(head, row_id)
        elif members is None or not members.admit(row_id):
            return
        self.heads[slot] = min(head, row_id)
        self.sent += 1

    def remove(self, slot: int, row_id: RowId) -> RowId:
        """Gives the group's oldest row, or MISS if it has none left or did not have this one."""
        members = self._members[slot]
        if members is None and row_id == self.heads[slot]:
            self.deleted += 1
            self._end_group(slot)
        if members is None or not members.discard(row_id):
            return MISS
        self.deleted += 1
        self.heads[slot] = members[members.head]
        if members.live == 1:
            self._members[slot] = None
        return self.heads[slot]

    def _end_group(self, slot: int) -> None:
        self.set_open(slot, False)
        self.slots.remove(slot)
        if self.slots.count == 0 and len(self.heads) > _SLOTS_KEPT:
            self.clear()


class FifoGroups(Groups):
    """A row may leave only along with, or after, every older row of its group."""

    def __init__(self, settings: Settings, lanes: Lanes) -> None:
        self.partitions = [Partition(number) for number in range(settings.partitions)]
        self._mask = _mask_for(settings)
        self._lanes = lanes
        self._first_partition = 0

    @property
    def has_open(self) -> bool:
        return any([partition.open_count > 0 for partition in self.partitions])

    def suits(self, settings: Settings) -> bool:
        return len(self.partitions) == settings.partitions and self._mask == _mask_for(settings)

    def is_first(self, name: str, row_id: RowId) -> bool:
        partition = self._partition_of(name)
        slot = partition.slots.find(hash(name))
        return partition.heads[slot] == row_id and partition.is_open(slot)

    def takeable(self, is_wanted: Callable[[RowId], bool]) -> Iterator[RowId]:
        """A blocked group costs nothing here, however long its backlog."""
        first = self._first_partition
        for partition in self.partitions[first:] + self.partitions[:first]:
            for row_ids in partition.open_groups():
                for row_id in row_ids:
                    if row_id < 0:
                        continue
                    if not (self._lanes.state_of(row_id) is READY and is_wanted(row_id)):
                        yield MISS
                        break
                    yield row_id

    def note(self, name: str, row_id: RowId, old: RowState, new: RowState) -> RowId:
        partition = self._partition_of(name)
        slot = partition.slots.find(hash(name))
        if slot == NO_SLOT:
            if new is READY:
                partition.begin_group(hash(name), row_id)
            return MISS
        if new is READY:
            partition.add(slot, row_id)
        if old is READY:
            partition.received += 1
            self._first_partition = (partition.number + 1) % len(self.partitions)
        # When its head leaves, a group goes to the back of the line.
        if partition.heads[slot] == row_id:
            partition.set_open(slot, new is READY)
        head = partition.remove(slot, row_id) if new is GONE or new is EXHAUSTED else MISS
        if head == MISS:
            return MISS
        is_open = self._lanes.state_of(head) is READY
        partition.set_open(slot, is_open)
        return head if is_open else MISS

    def clear(self) -> None:
        for partition in self.partitions:
            partition.clear()

    def _partition_of(self, name: str) -> Partition:
        return self.partitions[fnv1a(name.encode()) & self._mask if self._mask else 0]


def _mask_for(settings: Settings) -> int:
    return settings.partitions - 1 if settings.spreads_groups else 0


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
