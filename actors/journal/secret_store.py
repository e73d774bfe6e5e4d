"""The secrets that were given as text, which the journal knows only by a token.

A token is a keyed hash, so that the same text is known again, while the journal alone does not help
to guess it. The hash's key is in the file `secrets`, with the texts that nothing else would have
after a restart.
"""

import hmac
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from uniform.actors.runtime.files import replace_file

SECRETS_NAME = "secrets"

# A token starts with so many characters, which depend only on the key.
PREFIX_CHARS = 8


class _Saved(Struct):
    key: bytes
    texts: dict[str, str]


class SecretStore:
    def __init__(self, folder: Path | None = None, saved: bytes | None = None) -> None:
        """Raises ValueError if what was saved is damaged."""
        found = msgspec.json.decode(saved, type=_Saved) if saved else _Saved(os.urandom(32), {})
        self._folder, self._key = folder, found.key
        self.texts = found.texts
        self._kept = set(found.texts)
        self._in_file = saved

    def copy(self) -> "SecretStore":
        """One that writes nothing."""
        return SecretStore(None, self.as_file())

    def conceal(self, text: str, key_fingerprint: bytes, is_live: bool) -> str:
        """An encryption key comes with its fingerprint. `save` will not write it, as it must not
        lie beside what it encrypted; nor a playbook's text, which the playbook will give again."""
        hashed = key_fingerprint or text.encode()
        prefix, digest = (hmac.digest(self._key, each, "sha256").hex() for each in (b"", hashed))
        self.texts[token := prefix[:PREFIX_CHARS] + digest[:32]] = text
        if is_live and not key_fingerprint:
            self._kept.add(token)
        return token

    def text_of(self, token: str) -> str | None:
        return self.texts.get(token)

    def keep_only(self, tokens: Iterable[str]) -> None:
        self.texts = {token: self.texts[token] for token in tokens if token in self.texts}
        self._kept &= self.texts.keys()

    @property
    def has_kept_texts(self) -> bool:
        return bool(self._kept)

    def as_file(self) -> bytes:
        texts = {token: self.texts[token] for token in sorted(self._kept)}
        return msgspec.json.encode(_Saved(self._key, texts))

    def save(self) -> None:
        """Blocks until it is synced. Raises OSError."""
        if self._folder is None:
            return
        path, data = self._folder / SECRETS_NAME, self.as_file()
        if data != self._in_file or not path.exists():
            replace_file(path, data)
            self._in_file = data


def are_comparable(token: str, other: str) -> bool:
    """They are not if the file, and so the hash's key, was lost between the two."""
    return token[:PREFIX_CHARS] == other[:PREFIX_CHARS]
