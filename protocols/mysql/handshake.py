"""The packets of a MySQL login, without I/O."""

import secrets
from enum import IntEnum
from hashlib import sha1, sha256
from operator import xor
from struct import pack
from typing import Final, NamedTuple

from uniform.grammar.errors import Code, UniformError
from uniform.protocols.mysql.packets import Cursor, malformed

CACHING_SHA2 = "caching_sha2_password"
NATIVE = "mysql_native_password"
FAST_AUTH_SUCCEEDED = b"\x01\x03"
UTF8MB4 = 45

_SSL = 1 << 11
# The collations of utf8mb3, utf8mb4, ascii and binary, and 0 for the server's own.
_UTF8_COLLATIONS = {0, 11, 33, 45, 46, 63, 65, 76, 83, *range(192, 216), *range(223, 248), 255}


class Capability(IntEnum):
    """All that is offered. Each one left out is a packet layout that need not be supported."""

    LONG_PASSWORD = 1 << 0
    FOUND_ROWS = 1 << 1
    LONG_FLAG = 1 << 2
    CONNECT_WITH_DB = 1 << 3
    PROTOCOL_41 = 1 << 9
    TRANSACTIONS = 1 << 13
    SECURE_CONNECTION = 1 << 15
    MULTI_STATEMENTS = 1 << 16
    MULTI_RESULTS = 1 << 17
    PS_MULTI_RESULTS = 1 << 18
    PLUGIN_AUTH = 1 << 19
    CONNECT_ATTRS = 1 << 20
    LONG_AUTH_DATA = 1 << 21


_OFFERED: Final = sum(Capability)


class Login(NamedTuple):
    user: str
    proof: bytes
    database: str
    plugin: str
    capabilities: int = 0
    library: bytes = b""
    is_utf8: bool = True


def not_utf8() -> UniformError:
    """Many clients name latin1 by default and then send only ASCII, or SET NAMES. So it is the
    first other character that is refused, and not the login."""
    cause = "this connection's character set must be utf8mb4 for text that is not ASCII"
    return UniformError(Code.BAD_VALUE, f"{cause}; connect with it, or run SET NAMES utf8mb4")


def new_salt() -> bytes:
    """Printable, since some clients stop reading it at a zero byte."""
    return secrets.token_urlsafe(15).encode()


def greeting(version: str, connection: int, salt: bytes, status: int, has_tls: bool) -> bytes:
    offered = _OFFERED | _SSL * has_tls
    return b"".join(
        (
            b"\x0a%b\0" % version.encode(),
            pack("<I8sx", connection & 0xFFFFFFFF, salt),
            pack("<HBHHB10x", offered & 0xFFFF, UTF8MB4, status, offered >> 16, len(salt) + 1),
            b"%b\0%b\0" % (salt[8:], CACHING_SHA2.encode()),
        )
    )


def switch_request(plugin: str, salt: bytes) -> bytes:
    return b"\xfe%b\0%b\0" % (plugin.encode(), salt)


def proof_of(password: str, plugin: str, salt: bytes) -> bytes:
    """What a client that knows the password answers."""
    digest = sha256 if plugin == CACHING_SHA2 else sha1
    once = digest(password.encode()).digest()
    twice = digest(once).digest()
    mask = digest(twice + salt if plugin == CACHING_SHA2 else salt + twice).digest()
    return bytes(map(xor, once, mask))


def asks_for_tls(payload: bytes) -> bool:
    return len(payload) == 32 and bool(int.from_bytes(payload[:4], "little") & _SSL)


def read_login(payload: bytes) -> Login:
    fields = Cursor(payload)
    wanted = fields.integer(4)
    if not wanted & Capability.PROTOCOL_41:
        raise malformed("the client must speak protocol 4.1")
    is_utf8 = fields.take(28)[4] in _UTF8_COLLATIONS
    if asks_for_tls(payload):
        raise UniformError(Code.UNSUPPORTED, "this server does not offer TLS")
    user = fields.terminated()
    long_proof = wanted & Capability.LONG_AUTH_DATA
    proof = fields.counted() if long_proof else fields.take(fields.integer(1))
    database = fields.terminated() if wanted & Capability.CONNECT_WITH_DB else ""
    named = wanted & Capability.PLUGIN_AUTH and not fields.at_end
    plugin = fields.terminated() if named else NATIVE
    described = wanted & Capability.CONNECT_ATTRS and not fields.at_end
    pairs, attributes = Cursor(fields.counted() if described else b""), {}
    while not pairs.at_end:
        name = pairs.counted()
        attributes[name] = pairs.counted()
    library = attributes.get(b"_client_name", b"")
    return Login(user, proof, database, plugin, wanted, library, is_utf8)


def read_change_user(payload: bytes) -> Login:
    fields = Cursor(payload)
    user, proof, database = fields.terminated(), fields.take(fields.integer(1)), fields.terminated()
    collation = 0 if fields.at_end else fields.integer(2)
    plugin = NATIVE if fields.at_end else fields.terminated()
    # Those above 255 are nearly all of utf8mb4.
    return Login(
        user, proof, database, plugin, is_utf8=collation > 255 or collation in _UTF8_COLLATIONS
    )
