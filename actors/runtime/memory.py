"""Keeps lists of millions of rows from making the process pause."""

from collections.abc import Iterator
from ctypes import PYFUNCTYPE, py_object, pythonapi
from typing import Any, Final, TypeVar

T = TypeVar("T")

_untrack: Final = PYFUNCTYPE(None, py_object)(("PyObject_GC_UnTrack", pythonapi))


def untracked(items: list[Any]) -> list[Any]:
    """Hides a list from the garbage collector, which would walk all of it at once, at 10 to 50 ms
    for each million items. Nothing in the list may refer back to it."""
    _untrack(items)
    return items


def draining(items: list[T]) -> Iterator[T]:
    """Takes each item out of the list in turn, so that a million are not all freed at the end."""
    items.reverse()
    while items:
        yield items.pop()
