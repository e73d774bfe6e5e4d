"""The last release, compiled: the baseline for work that has no peer."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.servers import Running, uniform
from tests.release.checkout import RELEASE, ROOT, source_command, unpack_release

_FOLDER = ROOT / ".build" / f"release-{RELEASE}"


def compiled_release() -> tuple[str, ...]:
    """The command that runs it, on this Python's libraries. The first call ever takes minutes."""
    if not _FOLDER.exists():
        print(f"Compiling the release into {_FOLDER}", file=sys.stderr)
        _FOLDER.parent.mkdir(exist_ok=True)
        with TemporaryDirectory() as source, TemporaryDirectory(dir=_FOLDER.parent) as scratch:
            unpack_release(source)
            install = ("install", "--quiet", "--no-deps", "--target", f"{scratch}/built", source)
            environment = os.environ | {"UNIFORM_COMPILE": "yes"}
            subprocess.run([sys.executable, "-m", "pip", *install], check=True, env=environment)
            # A build that was interrupted must not pass for a whole one.
            Path(scratch, "built").rename(_FOLDER)
    return source_command(_FOLDER)


@contextmanager
def beside_the_release() -> Iterator[tuple[Running, Running]]:
    """This build and the compiled release, each with a journal."""
    with (
        TemporaryDirectory() as first,
        TemporaryDirectory() as second,
        uniform(Path(first)) as ours,
        uniform(Path(second), compiled_release()) as theirs,
    ):
        yield ours, theirs
