"""The options of servers."""

from ipaddress import ip_address
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.options.base import (
    Duration,
    Flag,
    Forced,
    Name,
    Options,
    Positive,
    ReadSize,
    Text,
    Threshold,
    Timeout,
    bad_option,
)
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.options.users import RoleOrNone
from uniform.grammar.values import Fields

HostNames = Annotated[tuple[str, ...], Meta(description='a list such as ["queue.example.com"]')]
AccountId = Annotated[str, Meta(pattern=r"\A[0-9]{12}\Z", description="12 digits in quotes")]
Region = Annotated[str, Meta(pattern=r"\A[a-z0-9-]{1,64}\Z", description='a name as "us-east-1"')]
Address = Annotated[str, Meta(description='an address such as "127.0.0.1:6400"')]

FlagOrTable = Annotated[bool | dict[str, Any], Meta(description="true, false or a table's options")]

TRANSACTION_TIMEOUT_MS = 60_000
_ROOMY: Fields = {"Size": 100_000_000, "LongPollMaxClients": 10_000, "Exact": True}


class ServerOptions(Options, frozen=True, kw_only=True):
    FIXED: ClassVar[tuple[str, ...]] = ("Bind",)

    bind: Address = "127.0.0.1:6400"
    timeout_ms: Duration = 60_000
    buffer_size: ReadSize = 65_535
    force_limit: Forced = -1
    force_offset: Forced = -1
    max_scan_time_ms: Duration = 0
    force_select_sleep_ms: Duration = 0
    latency_target_ms: Threshold = -1
    tls_cert: Text = ""
    # Without it, the key is in the certificate's file.
    tls_key: Text = ""

    def __post_init__(self) -> None:
        addresses_in(self.bind)
        if "PRIVATE KEY" in self.tls_cert + self.tls_key:
            raise UniformError(Code.BAD_OPTION, "TlsCert and TlsKey are the paths of files")
        if self.tls_key and not self.tls_cert:
            raise UniformError(Code.BAD_OPTION, "option TlsKey needs a TlsCert", "TlsKey")


class LoginOptions(ServerOptions, frozen=True, kw_only=True):
    """Of a server whose clients can log in."""

    # The role of a client from another machine while there are no users. Without it, it is refused.
    anonymous: RoleOrNone = ""


class TransactingOptions(LoginOptions, frozen=True, kw_only=True):
    transaction_timeout_ms: Timeout = TRANSACTION_TIMEOUT_MS
    peek_only: Flag = False


class RedisOptions(TransactingOptions, frozen=True, kw_only=True):
    auto_create: FlagOrTable = False
    max_auto_tables: Positive = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        if not {"Stream", "GroupOf"}.isdisjoint(self.table_block()):
            raise bad_option("AutoCreate", "cannot say Stream or GroupOf: the command decides that")

    def table_block(self) -> Fields:
        """The options of the tables that AutoCreate makes."""
        given = self.auto_create if isinstance(self.auto_create, dict) else {}
        return _ROOMY | TableOptions.checked(given)


class MysqlOptions(TransactingOptions, frozen=True, kw_only=True):
    implicit_transactions: Flag = False


class FastcgiOptions(ServerOptions, frozen=True, kw_only=True):
    FIXED = (*ServerOptions.FIXED, "Table")

    table: Name


class HttpOptions(FastcgiOptions, frozen=True, kw_only=True):
    https_redirect: Flag = False
    https_redirect_header: Name = "X-Forwarded-Proto"
    https_redirect_on: Text = "http"
    gzip: Flag = False
    robots: Text = ""
    document_root: Text = ""
    script_filename: Text = ""


class AdminOptions(LoginOptions, frozen=True, kw_only=True):
    # The names that a Host header may have, besides addresses and localhost.
    hosts: HostNames = ()


class SqsOptions(LoginOptions, frozen=True, kw_only=True):
    account_id: AccountId = "000000000000"
    region: Region = "us-east-1"
    queue_size: Positive = 1_000_000
    aws_cooldowns: Flag = False


SERVER_OPTIONS: dict[str, type[ServerOptions]] = {
    "REDIS": RedisOptions,
    "MYSQL": MysqlOptions,
    "HTTP": HttpOptions,
    "FASTCGI": FastcgiOptions,
    "SQS": SqsOptions,
    "ADMIN": AdminOptions,
}


def addresses_in(address: str) -> list[tuple[str, int]]:
    """Each host and port that a Bind stands for. Clients resolve localhost to either loopback."""
    host, _, port = address.rpartition(":")
    hosts = (
        ("127.0.0.1", "::1") if host == "localhost" else (host.removeprefix("[").removesuffix("]"),)
    )
    try:
        if port.isdecimal() and int(port) <= 65535:
            return [(str(ip_address(each)), int(port)) for each in hosts]
    except ValueError:
        pass
    cause = (
        f'option Bind must be an IP address and a port, as "127.0.0.1:6400", not {brief(address)}'
    )
    raise UniformError(Code.BAD_OPTION, cause, address)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
