"""Reads the secrets that options refer to. Only a statement that is allowed gets here."""

import os
from pathlib import Path

from uniform.grammar.errors import Code, UniformError, brief

_LONGEST = 64 * 1024


def read_secret(kind: str, where: str) -> str:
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
    raise UniformError(Code.BAD_OPTION, f"the {what} {brief(where)} {cause}", where)


def _read_file(path: Path) -> str:
    # A pipe could keep everyone waiting.
    if path.stat().st_size > _LONGEST or not path.is_file():
        raise OSError(0, f"it must be an ordinary file of up to {_LONGEST} bytes")
    return path.read_text("utf-8-sig").rstrip("\n")
