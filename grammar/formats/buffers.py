"""How the front buffer of a table is named in statements: `@jobs` is that of `jobs`."""


def buffer_of(table: str) -> str:
    return f"@{table}"


def names_a_buffer(name: str) -> bool:
    return name.startswith("@")


def table_in(name: str) -> str:
    """The table that a name means, or whose buffer it means."""
    return name.removeprefix("@")
