"""`uniform backup`: writes a copy of a running service as a new data folder."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from uniform.actors.journal.folder import UNFINISHED_BACKUP
from uniform.actors.runtime.files import make_folder, sync_folder
from uniform.client.blocking import Client
from uniform.tools.files import blaming, create_private, write_all
from uniform.tools.pieces import begin_backup
from uniform.tools.progress import progress


def backup(client: Client, folder: Path) -> int:
    """Says how many bytes it wrote. If it fails, it leaves nothing."""
    with blaming(folder):
        is_new = not folder.exists()
        if not is_new and any(folder.iterdir()):
            sys.exit(f"{folder}: this folder is not empty")
    total, pieces = begin_backup(client)
    descriptors, written = dict[str, int](), 0
    with ExitStack() as closing, ExitStack() as undoing:

        def create(name: str) -> None:
            descriptors[name] = create_private(folder / name)
            closing.callback(os.close, descriptors[name])
            undoing.callback((folder / name).unlink, missing_ok=True)

        with blaming(folder):
            make_folder(folder)
            if is_new:
                undoing.callback(_remove_if_empty, folder)
            create(UNFINISHED_BACKUP)
            with suppress(PermissionError):
                folder.chmod(0o700)
            sync_folder(folder)
        with progress("Backing up", total) as advance:
            for name, data in pieces:
                with blaming(folder / name):
                    if name not in descriptors:
                        create(name)
                    write_all(descriptors[name], data)
                advance(len(data))
                written += len(data)
        with blaming(folder):
            for descriptor in descriptors.values():
                os.fsync(descriptor)
            sync_folder(folder)
            (folder / UNFINISHED_BACKUP).unlink()
            undoing.pop_all()
            sync_folder(folder)
    return written


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
