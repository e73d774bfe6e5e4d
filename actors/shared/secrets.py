"""Reads what options refer to. Only a statement that is allowed gets here."""

import os
from contextlib import suppress
from pathlib import Path

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.options.base import Revealed

_LONGEST = 64 * 1024
_RENEWALS_KEPT = 4


class Unreadable(UniformError):
    def __init__(self, cause: str, about: str | None) -> None:
        super().__init__(Code.BAD_OPTION, cause, about)


def read_reference(kind: str, where: str) -> str:
    try:
        if text := os.environ[where] if kind == "Env" else _read_file(Path(where)):
            text.encode()
            return text
        cause = "is empty"
    except KeyError:
        cause = "is not set"
    except OSError as failure:
        cause = f"cannot be read: {failure.strerror}"
    except ValueError:
        cause = "is not UTF-8"
    what = "environment variable" if kind == "Env" else "file"
    raise Unreadable(f"the {what} {brief(where)} {cause}", where)


def renewed(secret: str) -> str:
    """What a secret's file holds now or, while that cannot be read, what it last held."""
    if not (isinstance(secret, Revealed) and "File" in secret.reference):
        return secret
    with suppress(UniformError):
        text = read_reference("File", str(secret.reference["File"]))
        if text != versions_of(secret)[-1]:
            secret.renewals = (*secret.renewals, text)[-_RENEWALS_KEPT:]
    return versions_of(secret)[-1]


def versions_of(secret: str) -> tuple[str, ...]:
    """As it was first read, and as it has lately been renewed."""
    return (secret, *secret.renewals) if isinstance(secret, Revealed) else (secret,)


def _read_file(path: Path) -> str:
    # A pipe could keep everyone waiting.
    if path.stat().st_size > _LONGEST or not path.is_file():
        raise OSError(0, f"it must be an ordinary file of up to {_LONGEST} bytes")
    return path.read_text("utf-8-sig").rstrip("\n")
