"""A table's name with a dot in it, as in `app.jobs`, where `app` may be the client's database."""

from collections.abc import Container

DEFAULT_DATABASE = "uniform"


class DottedName(str):
    """The whole name. Which table it means depends on who asks and when, so a plan cannot say."""

    database: str
    rest: str

    @classmethod
    def of(cls, database: str, rest: str) -> "DottedName":
        name = cls(f"{database}.{rest}")
        name.database, name.rest = database, rest
        return name


def table_meant(name: str, tables: Container[str], database: str = DEFAULT_DATABASE) -> str:
    """Never a DottedName."""
    if not isinstance(name, DottedName):
        return name
    is_qualified = name not in tables and name.database in (database, DEFAULT_DATABASE)
    return name.rest if is_qualified else str(name)
