"""Making changes to folders durable. Everything here blocks."""

import errno
import os
from pathlib import Path


def sync_folder(path: Path) -> None:
    """Makes the names in a folder survive a power cut, where its file system can."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as failure:
        # Some file systems, such as CIFS, cannot sync a folder. PostgreSQL ignores the same two.
        if failure.errno not in (errno.EINVAL, errno.EBADF):
            raise
    finally:
        os.close(descriptor)
