"""PUSH_TO_FILE, PUSH_TO_STDOUT and PUSH_TO_STDERR."""

import os
import re
from functools import partial
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

from uniform.actors.runtime.files import make_folder, sync_folder
from uniform.actors.runtime.threads import Threads
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, Sink, TransientError
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.limits import MAX_BURST
from uniform.grammar.options.base import bad_option
from uniform.grammar.options.worker_classes import FileOptions
from uniform.protocols.net.streams import Stream
from uniform.protocols.sinks.packing import json_lines, pack

_LONGEST_PREFIX = 100


class StreamSink(Sink):
    most_rows, is_all_or_nothing = MAX_BURST, True

    def __init__(self, stream: Stream | None, name: str) -> None:
        if stream is None:
            cause = f"a daemon has no {name}, so the rows would be lost; use PUSH_TO_FILE"
            raise UniformError(Code.UNSUPPORTED, f"{cause}, or twistd --nodaemon")
        self._stream, self._name = stream, name

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        try:
            await self._stream.write(json_lines(row.data for row in rows))
        except OSError as failure:
            raise TransientError(f"cannot write to {self._name}: {failure.strerror}") from None
        return {}


class FileSink(Sink):
    most_rows, is_all_or_nothing = MAX_BURST, True

    def __init__(self, worker: WorkerContext[FileOptions]) -> None:
        self._options, self._now = worker.options, worker.now
        if "\0" in worker.options.file_path:
            raise bad_option("FilePath", "has a zero byte")
        self._folder = Path(os.path.expanduser(worker.options.file_path))  # noqa: PTH111
        # A leading dot would hide the files, as it does those that are still being written.
        self._prefix = re.sub(r"^\.", "%2E", quote(worker.name, safe=""))[:_LONGEST_PREFIX]
        self._suffix = ".jsonl" + ".gz" * worker.options.gzip_enabled
        self._suffix += ".enc" * worker.options.encrypt_enabled
        self._threads = Threads(worker.clock, worker.options.concurrency)
        self._last_ms = 0

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        # No two of its files share a time, so their names sort in the order of their rows.
        self._last_ms = max(int(self._now() * 1000), self._last_ms + 1)
        stamp = re.sub("[-:]", "", format_timestamp(self._last_ms))
        name = f"{self._prefix}-{stamp}-{uuid4().hex}{self._suffix}"
        try:
            await self._threads.call(partial(self._write, name, json_lines(r.data for r in rows)))
        except OSError as failure:
            raise TransientError(f"cannot write in {self._folder}: {failure.strerror}") from None
        return {}

    def close(self) -> None:
        self._threads.close()

    def _write(self, name: str, lines: bytes) -> None:
        make_folder(self._folder)
        path = self._folder / f".{name}.part"
        try:
            with path.open("xb") as file:
                file.write(pack(lines, self._options))
                file.flush()
                os.fsync(file.fileno())
            path = path.rename(self._folder / name)
            sync_folder(self._folder)
        except Exception:
            # The rows will be written again, under another name.
            path.unlink(missing_ok=True)
            raise
