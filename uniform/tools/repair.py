"""`uniform repair`: copies what can still be read of a data folder into a new one."""

import mmap
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Defined
from uniform.actors.journal.folder import Folder, FolderError
from uniform.actors.journal.replay import Replay, ReplayedTable
from uniform.actors.journal.writer import Writer
from uniform.grammar.options.tables import TableOptions


def repair(source: Path, target: Path) -> None:
    try:
        if not (source.is_dir() and (files := Folder(source).live_files())):
            raise FolderError(f"{source}: this is not a data folder")
        if target.exists() and any(target.iterdir()):
            raise FolderError(f"{target}: this folder is not empty")
        Folder(source).lock()
        images = Replay()
        for loss in (loss for path in files for loss in _salvage(path, images)):
            print(loss)
        _mend_definitions(images)
        _write(Folder(target), images)
    except (FolderError, frames.NewerFormat) as failure:
        sys.exit(str(failure))
    except OSError as failure:
        sys.exit(f"{failure.filename}: {failure.strerror}")
    for number, image in images.tables.items():
        if image.definition:
            rows = len(image.entries) + len(images.tables.get(-number, ReplayedTable()).entries)
            print(f"table {image.definition.name}: {rows} rows")
    print(f"Start Uniform with --data-dir {target}. Rows that left in a lost record are back.")


def _salvage(path: Path, images: Replay) -> Iterator[str]:
    if not path.exists():
        yield f"{path}: missing"
        return
    with path.open("rb") as file:
        size = path.stat().st_size
        while file.tell() < size:
            try:
                if file.tell() == 0:
                    frames.read_opening(file)
                for frame in frames.read_frames(file, size):
                    images.apply(frame)
            except frames.Damage as damage:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    found = data.find(frames.MARK, damage.offset + 1)
                end = file.seek(size if found < 0 else found)
                yield f"{path}: bytes {damage.offset} to {end} are lost: {damage}"


def _mend_definitions(images: Replay) -> None:
    """A lost record may have made a table, dropped one, or given one its buffer."""
    tables, names = images.tables, set[str]()
    for number in sorted({abs(number) for number in tables}, reverse=True):
        image = tables.setdefault(number, ReplayedTable())
        if image.definition is None or image.definition.name in names:
            options = TableOptions(size=len(image.entries) + 1000)
            image.definition = Defined(f"salvaged_{number}", options, options, {}, 0, False)
        names.add(image.definition.name)
    for number, image in tables.items():
        if definition := image.definition:
            if definition.options.dead_letter_table not in ("", *names):
                definition.options = replace(
                    definition.options, max_attempts=0, dead_letter_table=""
                )
            buffered = len(tables.get(-number, ReplayedTable()).entries)
            room = max(definition.options.buffer_size, buffered)
            definition.options = replace(definition.options, buffer_size=room)


def _write(folder: Folder, images: Replay) -> None:
    folder.lock()
    folder.write_snapshot(1, [(n, image.as_changes()) for n, image in images.tables.items()])
    Writer(folder).append(frames.frame([]))
    folder.adopt_snapshot(1)
