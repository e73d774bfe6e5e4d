"""Shows how far a tool has come, at a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(
    doing: str, total: int | None, is_wanted: bool = True
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each further count of bytes. `total` may be a guess."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda size: None
        return
    # Imported only now, as that takes longer than a small backup does.
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

    columns = doing, BarColumn(), DownloadColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task, done = bar.add_task(doing, total=total), 0

        def advance(size: int) -> None:
            nonlocal done
            done += size
            bar.update(task, completed=done, total=total and max(total, done + 1))

        yield advance
