"""A line for the log, and how grave it is."""

from enum import IntEnum

from msgspec import Struct


class Level(IntEnum):
    DEBUG = 0
    INFO = 1
    ERROR = 2
    CRIT = 3


class Note(Struct, frozen=True):
    level: Level
    source: str
    text: str
