"""Authenticated AES-256-CBC. docs/encryption.md gives the format."""

import hashlib
import hmac
import os
from functools import lru_cache

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.padding import PKCS7

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.base import Missing

_VERSION = b"\x01"
_SALT = b"uniform-envelope-v1"
_IV_BYTES, _TAG_BYTES = 16, 32
_PADDING = PKCS7(128)


class Envelope:
    def __init__(self, key: str) -> None:
        # Stretched once for each proc, because keys in playbooks tend to be passphrases.
        keys = hashlib.scrypt(key.encode(), salt=_SALT, n=2**14, r=8, p=1, dklen=64)
        self._aes, self._mac = algorithms.AES256(keys[:32]), HMAC(keys[32:], SHA256())

    def fingerprint(self) -> bytes:
        """Tells keys apart, and is no quicker to guess from than an envelope."""
        return self._tag_of(b"fingerprint")

    def seal(self, plain: bytes) -> bytes:
        iv, padder = os.urandom(_IV_BYTES), _PADDING.padder()
        encryptor = Cipher(self._aes, modes.CBC(iv)).encryptor()
        body = encryptor.update(padder.update(plain) + padder.finalize()) + encryptor.finalize()
        signed = _VERSION + iv + body
        return signed + self._tag_of(signed)

    def open(self, sealed: bytes) -> bytes:
        """Raises ValueError, with the cause."""
        signed, tag = sealed[:-_TAG_BYTES], sealed[-_TAG_BYTES:]
        if not signed.startswith(_VERSION):
            raise ValueError("it is not an envelope of a known version")
        if not hmac.compare_digest(tag, self._tag_of(signed)):
            raise ValueError("the key is wrong, or the value was changed")
        iv, body = signed[1 : 1 + _IV_BYTES], signed[1 + _IV_BYTES :]
        decryptor, unpadder = Cipher(self._aes, modes.CBC(iv)).decryptor(), _PADDING.unpadder()
        return unpadder.update(decryptor.update(body) + decryptor.finalize()) + unpadder.finalize()

    def _tag_of(self, data: bytes) -> bytes:
        """A copy of a keyed state costs a third of what a new one does."""
        mac = self._mac.copy()
        mac.update(data)
        return mac.finalize()


_envelope_for = lru_cache(maxsize=64)(Envelope)


def envelope_for(key: str) -> Envelope:
    if isinstance(key, Missing):
        raise key_is_missing()
    return _envelope_for(key)


def key_is_missing(proc: str = "") -> UniformError:
    cause = "the key was not kept over a restart, or cannot be read; give it with ALTER PROC"
    return UniformError(Code.OFFLINE, f"proc {proc}: {cause}" if proc else cause)
