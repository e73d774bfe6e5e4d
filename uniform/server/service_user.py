"""The user that twistd is to become, after the service has opened its data folder as root."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uniform.actors.journal.folder import FolderError


class ServiceUser:
    """With neither id, or without the right to become another user, it does nothing."""

    def __init__(self, uid: int | None = None, gid: int | None = None) -> None:
        self._is_another = os.geteuid() == 0 and (uid, gid) != (None, None)
        name, group = "", os.getegid()
        if uid is not None:
            with suppress(KeyError):
                name, group = (user := pwd.getpwuid(uid)).pw_name, user.pw_gid
        self._uid, self._gid, self._name = uid or 0, group if gid is None else gid, name

    def make_folder(self, path: Path) -> None:
        """What is there already stays whose it is. Raises FolderError."""
        try:
            for each in (*reversed(path.parents), path) if self._is_another else ():
                if not each.exists():
                    each.mkdir(0o700 if each == path else 0o755)
                    self.take(each)
        except OSError as failure:
            raise FolderError(f"{path}: {failure.strerror}") from None

    def take(self, path: Path) -> None:
        if self._is_another:
            os.chown(path, self._uid, self._gid, follow_symlinks=False)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """So that files are this user's, and what it may not do fails before twistd forks."""
        if not self._is_another:
            yield
            return
        gid, groups = os.getegid(), os.getgroups()
        try:
            try:
                os.setgroups(os.getgrouplist(self._name, self._gid))
                os.setegid(self._gid)
                os.seteuid(self._uid)
            except OSError as failure:
                cause = f"cannot become user {self._uid}, group {self._gid}: {failure.strerror}"
                raise FolderError(cause) from None
            yield
        finally:
            with suppress(OSError):
                os.seteuid(0)
                os.setegid(gid)
                os.setgroups(groups)
