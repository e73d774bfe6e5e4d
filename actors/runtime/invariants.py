"""What happens when Uniform finds its own state to be wrong."""

from collections.abc import Iterator
from contextlib import contextmanager


class BrokenInvariant(BaseException):
    """It stops the process, whose journal is still sound. To carry on could lose rows, or leave
    every write hanging. It is no Exception, so that no handler takes it for a failed statement."""


def require(holds: bool, invariant: str) -> None:
    if not holds:
        raise BrokenInvariant(invariant)


@contextmanager
def fatal_on_failure() -> Iterator[None]:
    """For a change that must not be left half done."""
    try:
        yield
    except Exception as failure:
        raise BrokenInvariant("a change failed after it had begun") from failure
