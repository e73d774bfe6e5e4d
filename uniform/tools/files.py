"""What the tools do alike with the files that they write."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def create_private(path: Path) -> int:
    """The descriptor of a new file, for its owner only. Raises OSError if there is one already."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """An OSError in here is this file's, and not the connection's. It ends the program."""
    try:
        yield
    except OSError as failure:
        sys.exit(f"{name}: {failure.strerror or failure}")
