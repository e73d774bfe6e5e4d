"""Ready rows in first-in, first-out order."""

from collections import deque

from sortedcontainers import SortedList

from uniform.actors.table.entries import Entry


class Lane:
    """New rows wait in a deque, where a plain push and pop are cheapest. They move to a sorted
    list, which can also seek and remove in the middle, only when something needs that."""

    def __init__(self) -> None:
        self._older: SortedList[Entry] = SortedList()
        self._newer: deque[Entry] = deque()
        self._any_older = False
        self.append = self._newer.append

    def pop_head(self) -> Entry:
        if self._any_older:
            if self._older:
                return self._older.pop(0)
            self._any_older = False
        return self._newer.popleft()

    def sorted(self) -> SortedList[Entry]:
        if self._newer:
            self._older.update(self._newer)
            self._newer.clear()
        self._any_older = True
        return self._older
