"""What a MySQL or MariaDB table is made of. Everything here blocks."""

import re
from itertools import takewhile

from msgspec import Struct

from uniform.actors.worker.pipeline import TransientError
from uniform.grammar.options.spelling import in_backticks
from uniform.protocols.sinks.mysql.connections import RemoteConnection


class RemoteColumn(Struct, frozen=True):
    name: str
    # Without a size, as "varchar" or "json".
    type: str
    is_nullable: bool
    is_invisible: bool
    is_primary: bool

    @property
    def quoted(self) -> str:
        return in_backticks(self.name)


def columns_of(connection: RemoteConnection, table: str) -> list[RemoteColumn]:
    """Not from SHOW COLUMNS, which an account that may only INSERT is refused."""
    listed = connection.execute(
        "SELECT column_name, data_type, collation_name, is_nullable, extra, column_key"
        " FROM information_schema.columns"
        f" WHERE table_schema = DATABASE() AND table_name = {connection.literal(table)}"
        " ORDER BY ordinal_position"
    ).fetchall()
    if not listed:
        # The server's own error says why.
        connection.execute(f"SHOW COLUMNS FROM {in_backticks(table)}")
        raise TransientError(f"remote table {in_backticks(table)} has no columns that can be used")
    # MariaDB's JSON is this kind of text with a check, which only SHOW CREATE shows to any account.
    suspects = {row[0] for row in listed if row[1:3] == ("longtext", "utf8mb4_bin")}
    checked = _checked_as_json(connection, table) if suspects and connection.is_mariadb else ()
    return [
        RemoteColumn(
            name,
            "json" if name in suspects and in_backticks(name) in checked else kind,
            nullable == "YES",
            "INVISIBLE" in extra,
            key == "PRI",
        )
        for name, kind, _, nullable, extra, key in listed
    ]


def key_order(connection: RemoteConnection, table: str, key: list[RemoteColumn]) -> str:
    """An ORDER BY that the primary key serves. With any other, every row is locked and sorted."""
    if not key:
        return ""
    cursor = connection.execute(f"SHOW KEYS FROM {in_backticks(table)}")
    listed = [dict(zip((name for name, *_ in cursor.description), row)) for row in cursor]
    # The primary key comes first. It is in no order beyond a column that it has only a prefix of.
    parts = takewhile(
        lambda part: part["Key_name"] == listed[0]["Key_name"] and not part["Sub_part"], listed
    )
    terms = [
        in_backticks(part["Column_name"]) + " DESC" * (part["Collation"] != listed[0]["Collation"])
        for part in parts
        if part["Column_name"] in (column.name for column in key)
    ]
    return f" ORDER BY {', '.join(terms)}" if terms else ""


def _checked_as_json(connection: RemoteConnection, table: str) -> list[str]:
    [(_, definition, *_)] = connection.execute(f"SHOW CREATE TABLE {in_backticks(table)}")
    return re.findall(r"CHECK \(json_valid\((`(?:[^`]|``)+`)\)", definition)
