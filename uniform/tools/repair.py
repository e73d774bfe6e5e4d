"""`uniform repair`: copies what can still be read of a data folder into a new one."""

import mmap
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Defined, Record
from uniform.actors.journal.folder import Folder, FolderError
from uniform.actors.journal.reader import Reader
from uniform.actors.journal.replay import Replay, ReplayedTable
from uniform.actors.journal.secret_store import SECRETS_NAME
from uniform.actors.journal.writer import Writer
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.options.tables import TableOptions


def repair(source: Path, target: Path) -> None:
    try:
        if not (source.is_dir() and (files := Folder(source).live_files())):
            raise FolderError(f"{source}: this is not a data folder")
        if target.exists() and any(target.iterdir()):
            raise FolderError(f"{target}: this folder is not empty")
        Folder(source).lock()
        reader = Reader()
        for loss in (loss for path in files for loss in _salvage(path, reader)):
            print(loss)
        _mend_definitions(replay := reader.replay())
        _write(Folder(target), replay, source / SECRETS_NAME)
    except (FolderError, frames.NewerFormat) as failure:
        sys.exit(str(failure))
    except OSError as failure:
        sys.exit(f"{failure.filename}: {failure.strerror}")
    for number, table in replay.tables.items():
        if table.definition:
            rows = table.lanes.held + replay.tables.get(-number, ReplayedTable()).lanes.held
            print(f"table {table.definition.name}: {rows} rows")
    print(f"Start Uniform with --data-dir {target}. Rows that left in a lost record are back.")
    print("So are definitions that were changed or dropped in one: look at SHOW PLAYBOOK.")


def _salvage(path: Path, reader: Reader) -> Iterator[str]:
    if not path.exists():
        yield f"{path}: missing"
        return
    with path.open("rb") as file:
        size = path.stat().st_size
        while file.tell() < size:
            try:
                if file.tell() == 0:
                    frames.read_opening(file)
                reader.read(file, size, may_skip=True)
            except frames.Damage as damage:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    found = data.find(frames.MARK, damage.offset + 1)
                end = file.seek(size if found < 0 else found)
                yield f"{path}: bytes {damage.offset} to {end} are lost: {damage}"


def _mend_definitions(replay: Replay) -> None:
    """A lost record may have made a table, dropped one, or given one its buffer."""
    tables, names = replay.tables, set[str]()
    for number in sorted({abs(number) for number in tables}, reverse=True):
        table = tables.setdefault(number, ReplayedTable())
        if table.definition is None or table.definition.name in names:
            options = TableOptions(size=table.lanes.held + 1000)
            table.definition = Defined(f"salvaged_{number}", options, options, {}, 0, False)
        names.add(table.definition.name)
    for number, table in tables.items():
        if definition := table.definition:
            if definition.options.dead_letter_table not in ("", *names):
                definition.options = replace(
                    definition.options, max_attempts=0, dead_letter_table=""
                )
            buffered = tables.get(-number, ReplayedTable()).lanes.held
            room = max(definition.options.buffer_size, buffered)
            definition.options = replace(definition.options, buffer_size=room)
            # These are taken from the mended definition when the new folder is opened.
            replay.specs.put(False, Key(Kind.TABLE, definition.name), None)


def _write(folder: Folder, replay: Replay, secrets: Path) -> None:
    folder.lock()
    if secrets.exists():
        shutil.copy(secrets, folder.path)
    last = Record(replay.last_record, 0, replay.time, replay.skew, 0, [])
    folder.write_snapshot(1, last, replay.as_snapshot())
    Writer(folder).append(frames.frame(last))
    folder.adopt_snapshot(1)
