"""The manual's tables list exactly what the code has."""

import json
import re

import msgspec
import pytest

from tests.support.manual import PAGES, quoted, sections, table_rows
from tests.support.process import UNIFORM
from tests.support.programs import output_of
from uniform.grammar.errors import Code, UniformError
from uniform.protocols.mysql import replies
from uniform.protocols.resp.commands import COMMANDS
from uniform.shell.knowledge import KINDS_OF, SCHEMAS

REQUIRED, EMPTY = "required", "empty"
SERVER, WEB = ("language", "Servers"), ("web", "Options")
LOGIN = ("security", "Without users")
TIMEOUT = ("transactions", "Options")
PEEKING = ("security", "Looking without taking")
WORKER = ("workers", "Options")
# For each kind, the sections whose tables together give its options.
PLACES = {
    "TABLE": [("language", "Tables")],
    "INDEX": [("language", "Indexes")],
    "USER": [("security", "Users")],
    "REDIS": [SERVER, LOGIN, PEEKING, TIMEOUT, ("redis", "Options")],
    "MYSQL": [
        SERVER,
        LOGIN,
        PEEKING,
        TIMEOUT,
        ("transactions", "Drivers that turn autocommit off"),
    ],
    "FASTCGI": [SERVER, WEB],
    "HTTP": [SERVER, WEB, ("web", "HTTP options")],
    "SQS": [SERVER, LOGIN, ("sqs", "Options")],
    "ADMIN": [SERVER, LOGIN, ("operating", "The ADMIN server")],
    "MYSQL_DATA_TRANSFER": [WORKER, ("transfers", "Transfers")],
    **{
        kind: [WORKER, ("destinations", heading)]
        for heading in sections("destinations")
        for kind in re.findall(r"[A-Z]+_[A-Z_]+|CRON", heading)
    },
}
PROCS = {
    kind: row["Its own options"]
    for row in table_rows(PAGES["procs"])
    for kind in quoted(row.get("Proc", ""))
}
PLACES |= {kind: [("procs", "Common options")] for kind in PROCS}


def as_compared(value):
    """With its type where Python would take false for 0."""
    if value in ("", None, {}, [], ()):
        return EMPTY
    return json.dumps(value) if isinstance(value, bool) else value


def read_default(text):
    """A value is in backticks. Words, such as "none" or "the row", describe an empty one."""
    if text.startswith("`"):
        return as_compared(json.loads(text.strip("`")))
    return REQUIRED if text == "required" else EMPTY


def option_rows(kind):
    for page, heading in PLACES[kind]:
        for row in table_rows(sections(page)[heading]):
            if "Default" in row:
                yield quoted(next(iter(row.values()))), row


def documented_defaults(kind):
    found = {}
    for names, row in option_rows(kind):
        texts = row["Default"].split(", ") if len(names) > 1 else [row["Default"]]
        texts *= len(names) if len(texts) == 1 else 1
        assert found.keys().isdisjoint(names)
        found |= zip(names, map(read_default, texts), strict=True)
    for name, text in re.findall(r"`(\w+)`(?: \((.*?)\))?", PROCS.get(kind, "")):
        found[name] = read_default(text or "required")
    if kind.endswith(("_OFFLINE", "_SIGNATURE")):
        del found["Patch"]
    return found


def actual_default(field):
    if field.required:
        return REQUIRED
    has_factory = field.default is msgspec.NODEFAULT
    return as_compared(field.default_factory() if has_factory else field.default)


def test_the_kinds_are_those_of_the_code():
    assert PLACES.keys() == SCHEMAS.keys()


def test_procs_are_listed_in_the_order_of_their_stages():
    staged = [kind for kind in KINDS_OF["PROC"] if kind != "FRONTEND_IO_MIX"]
    assert list(PROCS)[: len(staged)] == staged


@pytest.mark.parametrize("kind", SCHEMAS)
def test_options_and_defaults(kind):
    fields = msgspec.structs.fields(SCHEMAS[kind])
    assert documented_defaults(kind) == {f.encode_name: actual_default(f) for f in fields}


@pytest.mark.parametrize("kind", ["TABLE", *KINDS_OF["SERVER"]])
def test_which_options_can_be_altered(kind):
    fixed = {name for names, row in option_rows(kind) if row["Alterable"] == "no" for name in names}
    assert fixed == set(SCHEMAS[kind].FIXED)


def test_mysql_error_numbers():
    listed = {int(row["Number"]) for row in table_rows(sections("mysql")["Errors"])}
    packets = [replies.error(UniformError(code, "")) for code in Code]
    assert listed == {int.from_bytes(packet[1:3], "little") for packet in packets}


def test_redis_commands():
    rows = table_rows(sections("redis")["Commands"])
    listed = {text.split()[0] for row in rows for text in quoted(row["Command"])}
    # The first is a statement too, and the others are subcommands of CLIENT.
    assert listed - {"SELECT", "SETNAME", "GETNAME", "SETINFO"} == set(map(bytes.decode, COMMANDS))


def test_flags():
    flags = re.compile(r"(?<![\w-])--[a-z][a-z-]+").findall
    commands = [], ["shell"], ["decrypt"], ["export"], ["import"]
    helps = [output_of(UNIFORM, *command, "--help") for command in commands]
    pages = "running", "journal", "limits", "cluster", "operating", "encryption", "backup"
    text = "".join(map(PAGES.get, pages))
    of_twistd = {"--uid", "--gid", "--logfile", "--syslog"}
    assert set(flags(text)) - of_twistd == set(flags("".join(helps)))
