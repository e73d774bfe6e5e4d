"""The users, and what a client is granted before it logs in. The catalog writes; sessions read."""

import hmac
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from ipaddress import ip_address

from msgspec import Struct

from uniform.actors.shared.access import ROLES, USERS_UNKNOWN, Grant
from uniform.actors.shared.directory import Directory
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.base import Missing
from uniform.grammar.options.users import UserOptions

_NO_STRANGERS = (
    "Access denied: a client from another machine must log in, and there are no users. Either "
    'CREATE USER, or set this server\'s option Anonymous to a role, such as "readwrite"'
)


@lru_cache(maxsize=1024)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class User(Struct):
    options: UserOptions
    grant: Grant


class Users:
    def __init__(self, directory: Directory) -> None:
        self._are_unknown = False
        self.known: dict[str, User] = {}
        # For playbooks, workers and web requests, which run only what an admin set up.
        self.trusted = Grant(directory, "Uniform", "admin")
        # What a session keeps to, besides its own grant, while it is read-only.
        self.read_only = Grant(directory, "a read-only connection", "peek")
        self._directory = directory
        self._local = Grant(directory, "a client that has not logged in", None)
        # For each value of a server's option Anonymous.
        self._remote = {
            role: Grant(directory, "a client from another machine, with no login,", None)
            for role in ("", *ROLES)
        }
        self._review_guests()

    def guest(self, is_local: bool, anonymous: str) -> Grant:
        """What a client may do before it logs in."""
        return self._local if is_local else self._remote[anonymous]

    def set_unknown(self, are_unknown: bool) -> None:
        """While a standby does not know whether there are users, it lets nobody in."""
        self._are_unknown = are_unknown
        self._review_guests()

    def change(self, users: Mapping[str, UserOptions | None]) -> list[Grant]:
        """None drops a user. Gives the grants that may have changed."""
        had_users, grants = bool(self.known), []
        for name, options in users.items():
            old = self.known.pop(name, None)
            grants.append(
                grant := old.grant if old else Grant(self._directory, f"user {name}", None)
            )
            if options:
                self.known[name] = User(options, grant)
                grant.change(options.role, options.tables)
            else:
                grant.change(None)
        self._review_guests()
        return grants + (
            [] if had_users == bool(self.known) else [self._local, *self._remote.values()]
        )

    def log_in(self, name: str, proof: bytes, proof_for: Callable[[str], bytes]) -> Grant:
        """`proof_for` gives what the client must have sent, if it knows the password."""
        user = self.known.get(name)
        for password in (user.options.password, user.options.second_password) if user else ("", ""):
            # An unknown name takes as long, and gets the same answer.
            is_usable = bool(password) and not isinstance(password, Missing)
            expected = proof_for(password if is_usable else os.urandom(16).hex())
            if hmac.compare_digest(expected, proof) and user:
                return user.grant
        raise UniformError(Code.BAD_LOGIN, "Access denied: the name or the password is wrong")

    def _review_guests(self) -> None:
        if self._are_unknown:
            for grant in (self._local, *self._remote.values()):
                grant.change(None, advice=USERS_UNKNOWN)
            return
        self._local.change(None if self.known else "admin")
        for role, grant in self._remote.items():
            if self.known:
                grant.change(None)
            else:
                grant.change(role or None, advice="" if role else _NO_STRANGERS)
