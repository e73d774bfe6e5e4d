"""The kinds of proc and their options, in the order in which their stages run."""

from collections.abc import Container, Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.formats.patches import read_patch
from uniform.grammar.formats.signatures import TIMED_SCHEMES, Verifier, standard_key
from uniform.grammar.formats.statuses import read_status
from uniform.grammar.formats.templates import Template
from uniform.grammar.formats.web_rows import is_plain_header
from uniform.grammar.formats.windows import Window
from uniform.grammar.options.base import (
    Duration,
    EncryptionKey,
    Flag,
    JsonObject,
    Missing,
    Name,
    NameOrNone,
    Options,
    Secrets,
    Text,
    bad_option,
    each_of,
    one_of,
)
from uniform.grammar.values import is_base64

Columns = Annotated[list[str] | str, Meta(description='column names, as "a, b" or a list')]
Status = Annotated[int | str, Meta(description='an HTTP status, as 404 or "404 Not Found"')]

_Schemes = Literal["github", "stripe", "slack", "standard", "hmac"]
_Algorithms = Literal["sha1", "sha256", "sha512"]

DEFAULT_WAIT_MS = 30_000
_REPLAY_WINDOW_MS = 300_000
_FIFO_COLUMNS = ("MessageGroupId", "MessageDeduplicationId", "SequenceNumber")


def is_bookkeeping(column: str) -> bool:
    return (column.startswith("u_") and column != "u_body") or column in _FIFO_COLUMNS


def is_among(column: str, named: Container[str]) -> bool:
    """Whether a transform that names these columns, perhaps with "*", applies to this one."""
    return column in named or ("*" in named and not is_bookkeeping(column))


class ProcOptions(Options, frozen=True, kw_only=True):
    FIXED = ("Src",)
    ALIASES: ClassVar[Mapping[str, str]] = {"table": "src"}

    src: Name
    case_query: Text = ""
    enabled: Flag = True
    start_time: Text = ""
    end_time: Text = ""
    time_zone: Text = "UTC"
    post_wait_ms: Duration = 0

    def __post_init__(self) -> None:
        self.window()

    def window(self) -> Window | None:
        return Window.of(self.start_time, self.end_time, self.time_zone)

    def destination(self) -> str:
        return ""


class PingOptions(ProcOptions, frozen=True, kw_only=True):
    src: NameOrNone = ""


class Patching(ProcOptions, frozen=True, kw_only=True):
    patch: JsonObject = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        read_patch(self.patch)


class Routing(Patching, frozen=True, kw_only=True):
    dest: Name

    def destination(self) -> str:
        return self.dest


class Exposing(Routing, frozen=True, kw_only=True):
    """Of a proc that puts its table's rows in another, out of reach of the procs that encrypt."""

    plaintext: Flag = False


class MirrorOptions(Exposing, frozen=True, kw_only=True):
    best_effort: Flag = False


class BufferOptions(Patching, frozen=True, kw_only=True):
    plaintext: Flag = False

    def destination(self) -> str:
        return buffer_of(self.src)


class SignatureOptions(ProcOptions, frozen=True, kw_only=True):
    scheme: Annotated[_Schemes, one_of(_Schemes)]
    secret: Secrets
    replay_window_ms: Duration = 0
    header: Text = ""
    algorithm: Annotated[_Algorithms, one_of(_Algorithms)] = "sha256"

    def __post_init__(self) -> None:
        super().__post_init__()
        is_plain = self.scheme == "hmac"
        if is_plain and not is_plain_header(self.header):
            raise bad_option("Header", "must name the signature's header, such as X-Signature")
        unused = {
            "ReplayWindowMs": self.replay_window_ms and self.scheme not in TIMED_SCHEMES,
            "Header": self.header and not is_plain,
            "Algorithm": self.algorithm != "sha256" and not is_plain,
        }
        for option in filter(unused.get, unused):
            raise bad_option(option, f"has no use in the scheme {self.scheme}")
        self.verifier()

    def verifier(self) -> Verifier | None:
        """None while it lacks a secret."""
        if isinstance(self.secret, Missing):
            return None
        keys = [
            standard_key(each, "Secret") if self.scheme == "standard" else each.encode()
            for each in each_of(self.secret)
        ]
        window_ms = self.replay_window_ms or _REPLAY_WINDOW_MS
        return Verifier(self.scheme, keys, window_ms, self.header, self.algorithm)


class AutoReplyOptions(Routing, frozen=True, kw_only=True):
    reply_status: Status = 200
    reply_body: Text = ""
    reply_text: Text = ""
    store: Flag = True
    best_effort: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        read_status(self.reply_status, "ReplyStatus")
        if not is_base64(self.reply_body):
            raise bad_option("ReplyBody", "must be base64; ReplyText takes text")
        if self.template() and self.reply_body:
            raise bad_option("ReplyText", "cannot go with ReplyBody")
        if self.best_effort and not self.store:
            cause = 'option BestEffort cannot go with "Store": false, as nothing might be kept'
            raise UniformError(Code.BAD_OPTION, cause, "BestEffort")

    def template(self) -> Template | None:
        return Template(self.reply_text, "ReplyText") if self.reply_text else None


class LongPollOptions(Patching, frozen=True, kw_only=True):
    wait_ms: Duration = DEFAULT_WAIT_MS


class ReduceOptions(Patching, frozen=True, kw_only=True):
    reduce_key: Name
    reduce_to_latest: Flag = False


class Transforming(Patching, frozen=True, kw_only=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.columns():
            raise UniformError(Code.BAD_OPTION, 'name at least one field, or "*" for all')
        for name in filter(is_bookkeeping, self.columns()):
            raise UniformError(
                Code.BAD_OPTION, f"{name} is Uniform's own, and stays readable", name
            )

    def given_columns(self) -> list[str] | str:
        raise NotImplementedError

    def columns(self) -> list[str]:
        given = self.given_columns()
        names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
        return list(dict.fromkeys(filter(None, names)))


class GzipOptions(Transforming, frozen=True, kw_only=True):
    gzip_fields: Columns

    def given_columns(self) -> list[str] | str:
        return self.gzip_fields


class GunzipOptions(Transforming, frozen=True, kw_only=True):
    gunzip_fields: Columns

    def given_columns(self) -> list[str] | str:
        return self.gunzip_fields


class EncryptOptions(Transforming, frozen=True, kw_only=True):
    encrypt_fields: Columns
    encrypt_key: EncryptionKey

    def given_columns(self) -> list[str] | str:
        return self.encrypt_fields


class DecryptOptions(Transforming, frozen=True, kw_only=True):
    decrypt_fields: Columns
    decrypt_key: EncryptionKey

    def given_columns(self) -> list[str] | str:
        return self.decrypt_fields


class Kind(Struct, frozen=True):
    """`has_record` is whether there is a row for its CaseQuery to look at when it runs."""

    options: type[ProcOptions]
    has_record: bool = True


WRITE_KINDS = {
    "VERIFY_SIGNATURE": Kind(SignatureOptions),
    "DEFLECT_WRITE": Kind(Exposing),
    "BUFFER_CATCH": Kind(BufferOptions),
    "WRITE_OFFLINE": Kind(ProcOptions),
    "MIRROR_WRITE": Kind(MirrorOptions),
    "GUNZIP_WRITE": Kind(GunzipOptions),
    "GZIP_WRITE": Kind(GzipOptions),
    "DECRYPT_WRITE": Kind(DecryptOptions),
    "ENCRYPT_WRITE": Kind(EncryptOptions),
    "AUTO_REPLY": Kind(AutoReplyOptions),
    "DEFLECT_WRITE_ON_FULL_TABLE": Kind(Exposing),
}
READ_KINDS = {
    "DEFLECT_READ": Kind(Routing, has_record=False),
    "READ_OFFLINE": Kind(ProcOptions, has_record=False),
    "READ_ONLY": Kind(Patching, has_record=False),
    "LONG_POLL": Kind(LongPollOptions, has_record=False),
    "READ_REDUCE": Kind(ReduceOptions),
    "DEFLECT_READ_ON_EMPTY_RESPONSE": Kind(Routing, has_record=False),
    "MIRROR_ON_READ": Kind(MirrorOptions),
    "GUNZIP_ON_READ": Kind(GunzipOptions),
    "GZIP_ON_READ": Kind(GzipOptions),
    "DECRYPT_ON_READ": Kind(DecryptOptions),
    "ENCRYPT_ON_READ": Kind(EncryptOptions),
}
KINDS = {
    "FRONTEND_IO_MIX": Kind(Routing),
    **WRITE_KINDS,
    **READ_KINDS,
    "PING_OFFLINE": Kind(PingOptions, has_record=False),
}


class ProcSpec(Struct, frozen=True):
    name: str
    kind: str
    options: ProcOptions
