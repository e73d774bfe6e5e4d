"""Words that the shell and the tools share."""


def counted(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"
