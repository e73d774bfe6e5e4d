"""The classes of worker, and the options of each."""

import re
from collections.abc import Iterator
from datetime import UTC
from typing import Annotated, Literal
from urllib.parse import SplitResult

from msgspec import Meta, field

from uniform.grammar.formats.buffers import buffer_of, names_a_buffer, table_in
from uniform.grammar.formats.cron import CronLine
from uniform.grammar.formats.signatures import standard_key
from uniform.grammar.formats.times import zone_named
from uniform.grammar.options.addresses import Account, read_dsn, shown_url, split_host, split_url
from uniform.grammar.options.base import (
    HIDDEN,
    EncryptionKeyOrNone,
    Flag,
    JsonObject,
    Missing,
    Name,
    NameOrNone,
    Secret,
    SecretOrNone,
    SecretsOrNone,
    Text,
    bad_option,
    each_of,
    one_of,
    options_of,
)
from uniform.grammar.options.workers import WorkerOptions
from uniform.grammar.values import UNREADABLE_JSON, Fields, from_json

_LEAST_DILATION = 0.001

Given = Annotated[str, Meta(min_length=1, description="text in quotes, not empty")]
Url = Annotated[str, Meta(min_length=1, description="a URL in quotes", extra=HIDDEN)]
Port = Annotated[int, Meta(ge=1, le=65535, description="a port, from 1 to 65535")]
Percent = Annotated[float, Meta(ge=0, description="a percentage, or 0 for no pacing")]
Addresses = Annotated[list[str] | str, Meta(description='addresses, as "a, b" or a list')]
HeaderMap = Annotated[dict[str, str], Meta(description="names and texts", extra=HIDDEN)]


_Modes = Literal[
    "1_WAY_PUSH", "1_WAY_PULL", "2_WAY_PUSH", "2_WAY_PULL", "IO_MIX_PUSH", "IO_MIX_PULL"
]
_Missed = Literal["last", "all", "none"]
_Severities = Literal["critical", "error", "warning", "info"]
_SmtpTls = Literal["auto", "starttls", "implicit", "none"]
_Addressing = Literal["auto", "path", "virtual"]
# By how a region's name starts, the domains of AWS's partitions outside amazonaws.com.
_AWS_DOMAINS = {
    "cn-": "amazonaws.com.cn",
    "eusc-": "amazonaws.eu",
    "us-iso-": "c2s.ic.gov",
    "us-isob-": "sc2s.sgov.gov",
    "us-isof-": "csp.hci.ic.gov",
    "eu-isoe-": "cloud.adc-e.uk",
}


def _check_ca_file(ca_file: str, url: SplitResult, option: str) -> None:
    """Whoever gives a CaFile expects TLS, and must not be left without it."""
    if ca_file and url.scheme != "https":
        raise bad_option("CaFile", f"needs {option} to start with https://")


class ExecOptions(WorkerOptions, frozen=True, kw_only=True):
    exec_query: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.statement().strip():
            raise bad_option("ExecQuery", "is required")

    def selection(self) -> str:
        return self.query if self.exec_query else ""

    def statement(self) -> str:
        return self.exec_query or self.query


class BufferOptions(WorkerOptions, frozen=True, kw_only=True):
    time_dilation: Percent = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        # Waits are divided by TimeDilation.
        if 0 < self.time_dilation < _LEAST_DILATION:
            raise bad_option("TimeDilation", f"must be 0, or at least {_LEAST_DILATION}")

    def source(self) -> str:
        return buffer_of(table_in(self.table))


class Packing(WorkerOptions, frozen=True, kw_only=True):
    gzip_enabled: Flag = False
    encrypt_enabled: Flag = False
    encrypt_key: EncryptionKeyOrNone = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A key without the flag would write in the clear what was meant to be encrypted.
        if self.encrypt_enabled != bool(self.encrypt_key):
            raise bad_option("EncryptEnabled", "and EncryptKey go together")


class FileOptions(Packing, frozen=True, kw_only=True):
    file_path: Given
    format: Annotated[Literal["json"], Meta(description='"json"')] = "json"


class StorageOptions(Packing, frozen=True, kw_only=True):
    endpoint: Text = ""
    bucket: Name
    region: Name = "us-east-1"
    access_key: Secret
    secret_key: Secret
    session_token: SecretOrNone = ""
    addressing: Annotated[_Addressing, one_of(_Addressing)] = "auto"
    ca_file: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        for option, text in (("Bucket", self.bucket), ("Region", self.region)):
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
                raise bad_option(option, "may have only letters, digits, dots and dashes")
        url = split_url(self.url(), "Endpoint")
        if url.query or url.username is not None:
            raise bad_option("Endpoint", "takes no user or query")
        _check_ca_file(self.ca_file, url, "Endpoint")
        self.bucket_url()

    def url(self) -> str:
        domains = (
            domain for start, domain in _AWS_DOMAINS.items() if self.region.startswith(start)
        )
        given = self.endpoint or f"s3.{self.region}.{next(domains, 'amazonaws.com')}"
        return given if "://" in given else f"https://{given}"

    def bucket_url(self) -> SplitResult:
        url = split_url(self.url().rstrip("/"), "Endpoint")
        # AWS's certificate does not cover a bucket with a dot in its name.
        fits_a_host = not self.endpoint and "." not in self.bucket
        if self.addressing == "virtual" or (self.addressing == "auto" and fits_a_host):
            split_host(host := f"{self.bucket}.{url.netloc}", 443, "Bucket")
            return url._replace(netloc=host)
        return url._replace(path=f"{url.path}/{self.bucket}")


class EmailOptions(WorkerOptions, frozen=True, kw_only=True):
    smtp_host: Given
    smtp_port: Port = 587
    smtp_user: Text = ""
    smtp_pass: SecretOrNone = ""
    smtp_tls: Annotated[_SmtpTls, one_of(_SmtpTls)] = "auto"
    ca_file: Text = ""
    sender: Given = field(name="From")
    to: Addresses
    cc: Addresses = ""
    subject: Text = "A row from Uniform"
    text: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        split_host(self.smtp_host, self.smtp_port, "SmtpHost")
        if bool(self.smtp_user) != bool(self.smtp_pass):
            raise bad_option("SmtpUser", "and SmtpPass go together")
        if self.smtp_pass and self.smtp_tls == "none":
            raise bad_option("SmtpTls", 'cannot be "none": a password is never sent in the clear')
        if self.ca_file and self.smtp_tls == "none":
            raise bad_option("CaFile", 'has no use while SmtpTls is "none"')


class ApiOptions(WorkerOptions, frozen=True, kw_only=True):
    api_url: Url
    ca_file: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_ca_file(self.ca_file, split_url(self.api_url, "ApiUrl"), "ApiUrl")

    def shown(self) -> Fields:
        return super().shown() | {"ApiUrl": shown_url(self.api_url, "ApiUrl")}


class SlackOptions(ApiOptions, frozen=True, kw_only=True):
    token: Secret
    channel: Given
    text: Text = ""
    text_only: Flag = True
    api_url: Url = "https://slack.com/api"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.text_only or re.fullmatch(r"[A-Z0-9]+", self.channel)):
            raise bad_option("Channel", 'must be an ID such as "C024BE91L" to take files')


class PagerDutyOptions(ApiOptions, frozen=True, kw_only=True):
    routing_key: Secret
    summary: Text = ""
    origin: Given = field(default="uniform", name="Source")
    severity: Annotated[_Severities, one_of(_Severities)] = "error"
    link: Text = ""
    link_text: Text = ""
    api_url: Url = "https://events.pagerduty.com/v2/enqueue"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.link_text and not self.link:
            raise bad_option("LinkText", "needs a Link")


class ElasticsearchOptions(WorkerOptions, frozen=True, kw_only=True):
    host: Url
    es_index: Name
    es_type: Name = "_doc"
    user: Text = ""
    password: SecretOrNone = ""
    api_key: SecretOrNone = ""
    ca_file: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (url := split_url(self.url(), "Host")).query:
            raise bad_option("Host", "takes no query")
        _check_ca_file(self.ca_file, url, "Host")
        if bool(self.user) != bool(self.password) or (self.user and self.api_key):
            raise bad_option("User", "and Password go together, and not with ApiKey")

    def url(self) -> str:
        return self.host if "://" in self.host else f"http://{self.host}"

    def shown(self) -> Fields:
        return super().shown() | {"Host": shown_url(self.url(), "Host")}


class Replying(WorkerOptions, frozen=True, kw_only=True):
    reply_table: NameOrNone = ""

    def outputs(self) -> Iterator[tuple[str, str]]:
        yield from super().outputs()
        if self.reply_table:
            yield "ReplyTable", self.reply_table


class BackendOptions(Replying, frozen=True, kw_only=True):
    two_way: Annotated[bool | None, Meta(description="true or false")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.two_way not in (None, bool(self.reply_table)):
            raise bad_option("TwoWay", "must be true with a ReplyTable, and false without")


class HttpPushOptions(BackendOptions, frozen=True, kw_only=True):
    url: Url
    headers: HeaderMap = field(default_factory=dict)
    signing_secret: SecretsOrNone = ""
    ca_file: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_ca_file(self.ca_file, split_url(self.url, "Url"), "Url")
        for secret in () if isinstance(self.signing_secret, Missing) else self.signing_secrets():
            standard_key(secret, "SigningSecret")

    def signing_secrets(self) -> list[str]:
        return each_of(self.signing_secret)

    def shown(self) -> Fields:
        headers: Fields = dict.fromkeys(self.headers, "***")
        return super().shown() | {"Url": shown_url(self.url, "Url"), "Headers": headers}


class FastcgiPushOptions(BackendOptions, frozen=True, kw_only=True):
    host: Given = "127.0.0.1"
    port: Port = 9000
    script_filename: Text = ""
    document_root: Text = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.socket_path():
            split_host(self.host, self.port, "Host")
        # Otherwise whoever can write to the table could run any script on the backend's host.
        if not (self.script_filename or self.document_root):
            raise bad_option("ScriptFilename", "or DocumentRoot is required")

    def socket_path(self) -> str:
        return self.host.removeprefix("unix:") if self.host.startswith(("/", "unix:")) else ""


class CronOptions(WorkerOptions, frozen=True, kw_only=True):
    cron: Given
    row: JsonObject = ""
    missed_ticks: Annotated[_Missed, one_of(_Missed)] = "last"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.line()
        self.fields()
        values, known = self.values(), options_of(CronOptions)
        for option in ("Query", "DestTable", "Plaintext", "Burst", "Concurrency", "LeaseMs"):
            if values[option] != known[option].default:
                raise bad_option(option, "has no use in CRON")
        if names_a_buffer(self.table):
            raise bad_option("Table", "cannot be a buffer")

    def line(self) -> CronLine:
        # The window has checked the zone.
        return CronLine(self.cron, zone_named(self.time_zone) or UTC)

    def fields(self) -> Fields:
        try:
            row = from_json(self.row or "{}") if isinstance(self.row, str) else self.row
        except UNREADABLE_JSON:
            row = None
        if not isinstance(row, dict):
            raise bad_option("Row", "must be a JSON object")
        return row


class TransferOptions(Replying, frozen=True, kw_only=True):
    mode: Annotated[_Modes, one_of(_Modes)]
    remote_table: NameOrNone = ""
    remote_reply_table: NameOrNone = ""
    exec_query: Text = ""
    remote_dsn: SecretOrNone = ""
    host: Text = ""
    user: Text = ""
    password: SecretOrNone = ""
    database_name: Text = ""
    tls: Flag = False
    ca_file: Text = ""
    verify_host: Flag = True

    def __post_init__(self) -> None:
        super().__post_init__()
        apart = self.host or self.user or self.password or self.database_name
        if bool(self.remote_dsn) == bool(apart):
            raise bad_option("RemoteDsn", "or else Host, User, Password and DatabaseName is needed")
        self.account()
        # Anyone can get a certificate for some host from one of the system's authorities.
        if not (self.verify_host or self.ca_file):
            raise bad_option("VerifyHost", "can be false only with a CaFile")
        if self.mode.startswith("1_WAY"):
            if self.reply_table or self.remote_reply_table:
                option = "ReplyTable" if self.reply_table else "RemoteReplyTable"
                raise bad_option(option, f"has no use in {self.mode}")
        elif not self.reply_table:
            raise bad_option("ReplyTable", f"is required in {self.mode}")
        if self.exec_query and self.mode not in ("1_WAY_PULL", "2_WAY_PULL"):
            raise bad_option("ExecQuery", f"has no use in {self.mode}")
        if self.pulls and names_a_buffer(self.table):
            raise bad_option("Table", "cannot be a buffer")

    @property
    def pulls(self) -> bool:
        return self.mode.endswith("PULL")

    def account(self) -> Account:
        if self.remote_dsn:
            return read_dsn(self.remote_dsn)
        host, port = split_host(self.host, 3306, "Host")
        return Account(host, port, self.user, self.password, self.database_name)

    def source(self) -> str:
        return self.remote_table or self.table if self.pulls else self.table

    def statement(self) -> str:
        return self.exec_query


CLASSES: dict[str, type[WorkerOptions]] = {
    "EXEC_QUERY": ExecOptions,
    "BUFFER_APPL": BufferOptions,
    "CRON": CronOptions,
    "PUSH_TO_STDOUT": WorkerOptions,
    "PUSH_TO_STDERR": WorkerOptions,
    "PUSH_TO_FILE": FileOptions,
    "PUSH_TO_EMAIL": EmailOptions,
    "PUSH_TO_SLACK": SlackOptions,
    "PUSH_TO_PAGERDUTY": PagerDutyOptions,
    "PUSH_TO_ELASTICSEARCH": ElasticsearchOptions,
    "PUSH_TO_CLOUD_STORAGE": StorageOptions,
    "PUSH_TO_FASTCGI": FastcgiPushOptions,
    "PUSH_TO_HTTP": HttpPushOptions,
    "MYSQL_DATA_TRANSFER": TransferOptions,
}
