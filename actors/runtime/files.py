"""Making changes to folders durable. Everything here blocks."""

import errno
import os
from pathlib import Path


def sync_folder(path: Path) -> None:
    """Makes the names in a folder survive a power cut, where its file system can."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        # A folder may be writable but not readable, and cannot then be opened to be synced.
        return
    try:
        os.fsync(descriptor)
    except OSError as failure:
        # Some file systems, such as CIFS, cannot sync a folder. PostgreSQL ignores the same two.
        if failure.errno not in (errno.EINVAL, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Makes it and any missing parents, so that they survive a power cut."""
    missing = [each for each in (path, *path.parents) if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


def replace_file(path: Path, data: bytes) -> None:
    """With one for its owner only. A crash leaves the old or the new, whole."""
    fresh = path.with_name(f"{path.name}.new")
    with os.fdopen(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    fresh.replace(path)
    sync_folder(path.parent)
