"""Text with `${field}` in it. The text is the operator's; what fills it in is only ever a value."""

import re
from collections.abc import Callable
from contextlib import suppress

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.web_rows import BODY, json_in
from uniform.grammar.values import UNREADABLE_JSON, Fields, Value, to_text

FIELD = r"\$\{([^{}]+)\}"

_PIECES = re.compile(rf"\$(\$\{{)|{FIELD}|(\$\{{)")


class Template:
    """`texts` stand before, between and after the `fields`. `$${` is a plain `${`."""

    def __init__(self, text: str, option: str) -> None:
        self.texts, self.fields = [""], list[str]()
        parts = iter(_PIECES.split(text))
        self.texts[0] = next(parts)
        for escaped, field, unclosed, following in zip(parts, parts, parts, parts):
            if unclosed:
                cause = f"in option {option}, ${{ needs a column's name and a }}"
                raise UniformError(Code.BAD_OPTION, cause, option)
            if escaped:
                self.texts[-1] += escaped + following
            else:
                self.fields.append(field)
                self.texts.append(following)
        # All that `read_field` may look at.
        self.columns = {*self.fields, *[name.partition(".")[0] for name in self.fields]}

    def render(self, row: Fields, escape: Callable[[str], str] = str) -> str:
        return self.joined(list(map(escape, self.values_in(row))))

    def values_in(self, row: Fields) -> list[str]:
        return [to_text(read_field(row, name)) for name in self.fields]

    def joined(self, fillings: list[str]) -> str:
        return "".join(map(str.__add__, self.texts, [*fillings, ""]))


def read_field(row: Fields, name: str) -> Value:
    """A column or, if there is none of that name, a dotted path into one, or into the body."""
    if name in row:
        return row[name]
    column, *path = name.split(".")
    value = row.get(column)
    if column == BODY and isinstance(value, str):
        with suppress(*UNREADABLE_JSON):
            value = json_in(column, value)
    for key in path or [name]:
        if not isinstance(value, dict) or key not in value:
            raise UniformError(Code.BAD_VALUE, f"the row has no field {brief(name)}")
        value = value[key]
    return value
