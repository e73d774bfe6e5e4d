"""Which playbook a folder under uniform-data/ belongs to.

Such a folder is named after its playbook's file. That alone would give a renamed playbook an empty
database, and two playbooks of one name the same. So each folder has a note of its playbook.
"""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from uniform.actors.journal.folder import PLAYBOOK_NOTE, Folder, FolderError
from uniform.actors.runtime.files import replace_file
from uniform.client.attach import DATA_ROOT
from uniform.grammar.definitions import DROPPED, Edits, Kind
from uniform.server.settings import Settings


class _Place(Struct):
    """A path that is given with -c. One spelling holds if the project has moved whole, and one if
    only the data has. Neither has its links resolved, as a deployment may change those."""

    absolute: bytes
    # From the folder that has DATA_ROOT in it.
    relative: bytes


class _Note(Struct):
    playbooks: Annotated[list[_Place], Meta(min_length=1)]
    # The tables that the playbooks create or, if there are none, all that they create.
    names: list[str]


class FolderOwner:
    def __init__(self, settings: Settings, definitions: Edits) -> None:
        assert settings.data_dir
        self._folder, self._settings = settings.data_dir, settings
        self._project = self._folder.parent.parent
        self._paths = [Path(os.path.abspath(each)) for each in settings.playbooks]  # noqa: PTH100
        made = [
            key
            for key, spec in definitions.items()
            if spec != DROPPED and key.kind is not Kind.VARIABLE
        ]
        self._names = {key.name for key in [key for key in made if key.kind is Kind.TABLE] or made}

    def check(self) -> None:
        """Raises FolderError if the default folder is another playbook's, or if it would be new
        while this playbook's rows are in another."""
        if not self._settings.is_data_dir_default:
            return
        given, folder = self._settings.playbooks[0], self._folder
        if note := _note_in(folder):
            if not (self._is_at(note.playbooks[0], self._paths[0]) or self._has_moved_from(note)):
                raise FolderError(
                    f"{folder}: this data folder belongs to {self._shown(note)}, not to {given}; "
                    f"give {given} one of its own with --data-dir PATH, or these rows with "
                    f"{_flag_for(folder)}"
                )
        elif not _has_data(folder):
            for other in sorted(folder.parent.glob("*/")):
                note = _note_in(other)
                if note and (self._has_the_playbooks_of(note) or self._has_moved_from(note)):
                    raise FolderError(
                        f"{other}: this data folder, last used by {self._shown(note)}, seems to be "
                        f"that of {given}; keep its rows with {_flag_for(other)}, or by renaming "
                        f"it to {folder.name}, or start empty with {_flag_for(folder)}"
                    )

    def leave_note(self) -> None:
        """In the folder, which must be locked. A full disk must not stop a start for this."""
        if self._folder.parent.name != DATA_ROOT or not self._paths:
            return
        places = [
            _Place(bytes(path), os.fsencode(os.path.relpath(path, self._project)))
            for path in self._paths
        ]
        if (note := _Note(places, sorted(self._names))) != _note_in(self._folder):
            with suppress(OSError):
                replace_file(self._folder / PLAYBOOK_NOTE, msgspec.msgpack.encode(note))

    def _paths_of(self, place: _Place) -> list[Path]:
        within = os.path.normpath(self._project / os.fsdecode(place.relative))
        return [Path(within), Path(os.fsdecode(place.absolute))]

    def _is_at(self, place: _Place, path: Path) -> bool:
        return os.path.realpath(path) in map(os.path.realpath, self._paths_of(place))

    def _has_the_playbooks_of(self, note: _Note) -> bool:
        return len(note.playbooks) == len(self._paths) and all(
            any(self._is_at(place, path) for path in self._paths) for place in note.playbooks
        )

    def _has_moved_from(self, note: _Note) -> bool:
        """Whether the note's playbook has gone, and this one is like it."""
        within, absolute = self._paths_of(note.playbooks[0])
        # If a project was copied whole, what its original has says nothing.
        is_inside = within.is_relative_to(self._project)
        is_there = any(map(os.path.exists, [within] if is_inside else [within, absolute]))
        return not (is_there or self._names.isdisjoint(note.names))

    def _shown(self, note: _Note) -> Path:
        within, absolute = self._paths_of(note.playbooks[0])
        return within if within.is_relative_to(self._project) else absolute


def _note_in(folder: Path) -> _Note | None:
    """None also if it cannot be read, as the rows must not be out of reach for that."""
    try:
        return msgspec.msgpack.decode((folder / PLAYBOOK_NOTE).read_bytes(), type=_Note)
    except (OSError, ValueError):
        return None


def _has_data(folder: Path) -> bool:
    try:
        return bool(Folder(folder).live_files())
    except OSError:
        return False


def _flag_for(folder: Path) -> str:
    return f"--data-dir {shlex.quote(str(folder))}"
