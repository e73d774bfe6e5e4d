"""The options of a user."""

from typing import Annotated, Literal

from msgspec import Meta

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.base import Options, Secret, SecretOrNone

Role = Annotated[
    Literal["admin", "readwrite", "write", "read", "peek"],
    Meta(description='"admin", "readwrite", "write", "read" or "peek"'),
]
RoleOrNone = Annotated[
    Literal["admin", "readwrite", "write", "read", "peek", ""],
    Meta(description='"admin", "readwrite", "write", "read" or "peek", or "" for none'),
]
Globs = Annotated[
    str, Meta(min_length=1, max_length=1024, description='patterns such as "jobs_*, mail"')
]


class UserOptions(Options, frozen=True, kw_only=True):
    password: Secret
    # Also accepted, while clients move from one password to the other.
    second_password: SecretOrNone = ""
    role: Role
    tables: Globs = "*"

    def __post_init__(self) -> None:
        if self.role == "admin" and self.tables != "*":
            cause = "an admin can reach every table through procs, so Tables would not hold"
            raise UniformError(Code.BAD_OPTION, cause, "Tables")
