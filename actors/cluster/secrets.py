"""The secrets of a cluster, whose nodes share no file.

With a cluster key, which etcd never sees, a secret's token is the secret itself, sealed. Without
one it is a slow hash, so each node must have the text in its own playbook, and none may be given
live.
"""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from uniform.actors.journal.secret_store import PREFIX_CHARS, SecretStore
from uniform.grammar.errors import Code, UniformError

_OF_A_KEY, _OF_ANOTHER = "k", "s"
_NO_KEY = "0" * PREFIX_CHARS


class ClusterSecrets(SecretStore):
    def __init__(self, cluster: str, key: str) -> None:
        super().__init__()
        self._salt = f"uniform-cluster-{cluster}".encode()
        stretched = _stretched(key, self._salt) if key else b""
        # Deterministic, so that the same text gives the same token on every node.
        self._cipher = AESSIV(stretched) if key else None
        self.key_check = hashlib.sha256(stretched).hexdigest()[:PREFIX_CHARS] if key else ""

    def conceal(self, text: str, key_fingerprint: bytes, is_live: bool) -> str:
        if is_live and self._cipher is None:
            cause = (
                "a cluster without a cluster key cannot share a secret that is given live as text"
            )
            advice = 'give it as {"Env": ...} or {"File": ...}, or start the nodes with a key'
            raise UniformError(Code.BAD_OPTION, f"{cause}; {advice}")
        body = (
            self._cipher.encrypt(text.encode(), None)
            if self._cipher
            else _stretched(text, self._salt)[:24]
        )
        kind = _OF_A_KEY if key_fingerprint else _OF_ANOTHER
        return self._remember(
            f"{self.key_check or _NO_KEY}{kind}{urlsafe_b64encode(body).decode()}", text
        )

    def text_of(self, token: str) -> str | None:
        if token not in self.texts and self._cipher and token.startswith(self.key_check):
            with suppress(InvalidTag, ValueError):
                sealed = urlsafe_b64decode(token[PREFIX_CHARS + 1 :])
                self._remember(token, self._cipher.decrypt(sealed, None).decode())
        return self.texts.get(token)

    def _remember(self, token: str, text: str) -> str:
        """A backup has no cluster key, so it gets the texts, but for those of encryption keys."""
        self.texts[token] = text
        if self._cipher and token[PREFIX_CHARS] != _OF_A_KEY:
            self._kept.add(token)
        return token


@lru_cache(maxsize=4096)
def _stretched(text: str, salt: bytes) -> bytes:
    return hashlib.scrypt(text.encode(), salt=salt, n=2**14, r=8, p=1, dklen=64)
