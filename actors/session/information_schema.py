"""The rows of MySQL's information_schema. Every database holds the same tables."""

from collections.abc import Container, Iterator

from uniform.actors.messages.results import Rows, Scalar, report
from uniform.actors.session.session import Session
from uniform.actors.shared.queue import Queue
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.column_types import ColumnType, Family, read_type
from uniform.grammar.options.tables import IndexOptions, primary_index_of
from uniform.grammar.values import Fields, from_json

_OF_TABLE = "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME"
_OF_CONSTRAINT = "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME"
_OF_TYPE = (
    "DATA_TYPE CHARACTER_MAXIMUM_LENGTH CHARACTER_OCTET_LENGTH NUMERIC_PRECISION NUMERIC_SCALE "
    "DATETIME_PRECISION CHARACTER_SET_NAME COLLATION_NAME"
)
# The columns of each table. Those after CHECK_CONSTRAINTS list things that Uniform has none of.
_COLUMNS = {
    "SCHEMATA": "CATALOG_NAME SCHEMA_NAME DEFAULT_CHARACTER_SET_NAME DEFAULT_COLLATION_NAME",
    "TABLES": f"{_OF_TABLE} TABLE_TYPE ENGINE VERSION ROW_FORMAT TABLE_ROWS AVG_ROW_LENGTH "
    "DATA_LENGTH MAX_DATA_LENGTH INDEX_LENGTH DATA_FREE AUTO_INCREMENT CREATE_TIME UPDATE_TIME "
    "CHECK_TIME TABLE_COLLATION CHECKSUM CREATE_OPTIONS TABLE_COMMENT",
    "COLUMNS": f"{_OF_TABLE} COLUMN_NAME ORDINAL_POSITION COLUMN_DEFAULT IS_NULLABLE {_OF_TYPE} "
    "COLUMN_TYPE COLUMN_KEY EXTRA PRIVILEGES COLUMN_COMMENT GENERATION_EXPRESSION",
    "STATISTICS": f"{_OF_TABLE} NON_UNIQUE INDEX_SCHEMA INDEX_NAME SEQ_IN_INDEX COLUMN_NAME "
    "COLLATION CARDINALITY SUB_PART PACKED NULLABLE INDEX_TYPE COMMENT INDEX_COMMENT",
    "TABLE_CONSTRAINTS": f"{_OF_CONSTRAINT} TABLE_SCHEMA TABLE_NAME CONSTRAINT_TYPE",
    "KEY_COLUMN_USAGE": f"{_OF_CONSTRAINT} {_OF_TABLE} COLUMN_NAME ORDINAL_POSITION "
    "POSITION_IN_UNIQUE_CONSTRAINT REFERENCED_TABLE_SCHEMA REFERENCED_TABLE_NAME "
    "REFERENCED_COLUMN_NAME",
    "CHECK_CONSTRAINTS": f"{_OF_CONSTRAINT} CHECK_CLAUSE",
    "REFERENTIAL_CONSTRAINTS": f"{_OF_CONSTRAINT} UNIQUE_CONSTRAINT_SCHEMA UNIQUE_CONSTRAINT_NAME "
    "MATCH_OPTION UPDATE_RULE DELETE_RULE TABLE_NAME REFERENCED_TABLE_NAME",
    "VIEWS": f"{_OF_TABLE} VIEW_DEFINITION CHECK_OPTION IS_UPDATABLE DEFINER SECURITY_TYPE",
    "ROUTINES": "SPECIFIC_NAME ROUTINE_CATALOG ROUTINE_SCHEMA ROUTINE_NAME ROUTINE_TYPE "
    f"{_OF_TYPE} DTD_IDENTIFIER ROUTINE_DEFINITION ROUTINE_COMMENT",
    "PARAMETERS": "SPECIFIC_CATALOG SPECIFIC_SCHEMA SPECIFIC_NAME ORDINAL_POSITION PARAMETER_MODE "
    f"PARAMETER_NAME {_OF_TYPE} DTD_IDENTIFIER ROUTINE_TYPE",
    "TRIGGERS": "TRIGGER_CATALOG TRIGGER_SCHEMA TRIGGER_NAME EVENT_MANIPULATION "
    "EVENT_OBJECT_SCHEMA EVENT_OBJECT_TABLE ACTION_STATEMENT ACTION_TIMING",
}
TABLES = {name: tuple(columns.split()) for name, columns in _COLUMNS.items()}
_CHARSET, _COLLATION = "utf8mb4", "utf8mb4_bin"
# For each column of SHOW INDEX, that of STATISTICS.
_SHOWN_OF_INDEX = {
    "Table": "TABLE_NAME",
    "Non_unique": "NON_UNIQUE",
    "Key_name": "INDEX_NAME",
    "Seq_in_index": "SEQ_IN_INDEX",
    "Column_name": "COLUMN_NAME",
    "Collation": "COLLATION",
    "Cardinality": "CARDINALITY",
    "Sub_part": "SUB_PART",
    "Packed": "PACKED",
    "Null": "NULLABLE",
    "Index_type": "INDEX_TYPE",
    "Comment": "COMMENT",
    "Index_comment": "INDEX_COMMENT",
}


async def rows_of(session: Session, name: str, words: Container[str]) -> list[Fields]:
    """Only of what the session may see. A row leaves out the columns that are NULL, and may have
    spare ones. `words` are those of the query, in capitals, and spare work that it cannot need."""
    session.depend_on_definitions()
    schema = session.schema
    shared: Fields = {
        **dict.fromkeys(("CATALOG_NAME", "TABLE_CATALOG", "CONSTRAINT_CATALOG"), "def"),
        **dict.fromkeys(("SCHEMA_NAME", "TABLE_SCHEMA", "INDEX_SCHEMA"), schema),
        "CONSTRAINT_SCHEMA": schema,
    }
    if name == "SCHEMATA":
        defaults = {"DEFAULT_CHARACTER_SET_NAME": _CHARSET, "DEFAULT_COLLATION_NAME": _COLLATION}
        return [{**shared, **defaults}]
    rows: list[Fields] = []
    for table, queue in sorted(session.directory.queues.items()):
        if session.grant.sees(table):
            try:
                own = await _rows_about(session, queue, name, words)
            except UniformError as refusal:
                # It has been dropped meanwhile, or this user may not read it.
                if refusal.code not in (Code.NO_TABLE, Code.DENIED):
                    raise
            else:
                rows += ({**shared, "TABLE_NAME": table, **row} for row in own)
    return rows


async def _rows_about(
    session: Session, queue: Queue, name: str, words: Container[str]
) -> list[Fields]:
    if name == "TABLES":
        row: Fields = {"TABLE_TYPE": "BASE TABLE", "ENGINE": "MEMORY", "TABLE_COMMENT": ""}
        if "TABLE_ROWS" in words or "*" in words:
            # At the table itself, as procs could refuse the count or lead it elsewhere.
            address = session.directory.route(queue.name).table
            count = await session.run_at(address, st.Count(queue.name))
            assert isinstance(count, Scalar)
            row["TABLE_ROWS"] = count.value
        return [row | {"TABLE_COLLATION": _COLLATION, "CREATE_OPTIONS": ""}]
    if name == "COLUMNS":
        described = await session.run(st.Describe(queue.name))
        assert isinstance(described, Rows)
        return [_column(at, row) for at, row in enumerate(described.rows, start=1)]
    if name in ("STATISTICS", "TABLE_CONSTRAINTS", "KEY_COLUMN_USAGE"):
        return [row for row in _indexes(queue) if name == "STATISTICS" or not row["NON_UNIQUE"]]
    return []


def _column(position: int, described: bytes) -> Fields:
    row = from_json(described)
    return {
        "COLUMN_NAME": row["Field"],
        "ORDINAL_POSITION": position,
        "COLUMN_DEFAULT": row["Default"],
        "IS_NULLABLE": row["Null"],
        "COLUMN_KEY": row["Key"],
        "EXTRA": row["Extra"],
        **dict.fromkeys(("COLUMN_COMMENT", "GENERATION_EXPRESSION"), ""),
        **_about_type(read_type(row["Type"])),
    }


def _about_type(kind: ColumnType) -> Fields:
    row: Fields = {"DATA_TYPE": kind.name, "COLUMN_TYPE": kind.spelling}
    if kind.family in (Family.TEXT, Family.ENUM):
        row |= {"CHARACTER_SET_NAME": _CHARSET, "COLLATION_NAME": _COLLATION}
    if kind.family in (Family.TEXT, Family.BYTES, Family.ENUM):
        size = max(map(len, kind.members), default=kind.size)
        widest = 4 if kind.name in ("char", "varchar", "enum") else 1
        row |= {"CHARACTER_MAXIMUM_LENGTH": size, "CHARACTER_OCTET_LENGTH": widest * size}
    elif kind.family in (Family.INTEGER, Family.DECIMAL, Family.FLOAT):
        row |= {"NUMERIC_PRECISION": kind.size, "NUMERIC_SCALE": kind.scale}
    else:
        row["DATETIME_PRECISION"] = kind.scale
    return row


def _indexes(queue: Queue) -> Iterator[Fields]:
    indexes: dict[str, IndexOptions] = queue.definition.indexes
    for name, index in indexes.items():
        is_primary = index.unique and name == primary_index_of(queue.name)
        is_required = index.key in queue.columns and queue.columns[index.key].is_required
        yield {
            "TABLE_NAME": queue.name,
            **dict.fromkeys(("INDEX_NAME", "CONSTRAINT_NAME"), "PRIMARY" if is_primary else name),
            **dict.fromkeys(("SEQ_IN_INDEX", "ORDINAL_POSITION"), 1),
            **dict.fromkeys(("COMMENT", "INDEX_COMMENT"), ""),
            "CONSTRAINT_TYPE": "PRIMARY KEY" if is_primary else "UNIQUE",
            "NON_UNIQUE": int(not index.unique),
            "COLUMN_NAME": index.key,
            "COLLATION": "A",
            "NULLABLE": "" if is_required else "YES",
            "INDEX_TYPE": "BTREE",
        }


def show_keys(session: Session, table: str) -> Rows:
    """SHOW INDEX, with MySQL's columns."""
    session.depend_on_definitions()
    session.directory.route(table)
    queue = session.directory.queues.get(table)
    rows = _indexes(queue) if queue else ()
    return report(
        ({shown: row.get(name) for shown, name in _SHOWN_OF_INDEX.items()} for row in rows),
        _SHOWN_OF_INDEX,
    )
