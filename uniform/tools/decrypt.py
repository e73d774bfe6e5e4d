"""`uniform decrypt`: prints the rows in files that a worker encrypted."""

import os
import sys
from getpass import getpass
from pathlib import Path

from uniform.protocols.sinks.packing import unpack

KEY_VARIABLE = "UNIFORM_KEY"


def decrypt(paths: list[str], key_file: str | None) -> None:
    """The key is never an argument, which anyone on the machine could read."""
    try:
        key = _read(key_file).decode("utf-8-sig").rstrip("\r\n") if key_file else _ambient_key()
    except UnicodeDecodeError:
        sys.exit(f"{key_file}: this is not UTF-8; save the file as UTF-8")
    for path in paths:
        try:
            sys.stdout.buffer.write(unpack(_read(path), key))
        except ValueError as failure:
            sys.exit(f"{path}: {failure}")


def _read(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as failure:
        sys.exit(f"{path}: {failure.strerror}")


def _ambient_key() -> str:
    if key := os.environ.get(KEY_VARIABLE):
        return key
    if not sys.stdin.isatty():
        sys.exit(f"give the key in {KEY_VARIABLE}, or in a file with --key-file")
    return getpass("Key: ")
