"""The types of options, and how an options block is checked."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import msgspec
from msgspec import Meta, Struct

from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.limits import MAX_DURATION_MS, MAX_NAME_CHARS, MAX_NUMBER, MIB
from uniform.grammar.values import Fields, Value, to_json

Positive = Annotated[int, Meta(ge=1, description="a whole number of 1 or more")]
Natural = Annotated[int, Meta(ge=0, description="a whole number of 0 or more")]
Forced = Annotated[int, Meta(ge=-1, description="a whole number of 0 or more, or -1 for off")]
Duration = Annotated[
    int, Meta(ge=0, le=MAX_DURATION_MS, description="whole milliseconds, from 0 to ten years")
]
Threshold = Annotated[float, Meta(ge=-1, description="milliseconds, or -1 for off")]
ReadSize = Annotated[int, Meta(ge=1, le=16 * MIB, description="a number of bytes up to 16 MiB")]
Flag = Annotated[bool, Meta(description="true or false")]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS, description="a name in quotes")]
NameOrNone = Annotated[str, Meta(max_length=MAX_NAME_CHARS, description='a name in quotes, or ""')]
Text = Annotated[str, Meta(description="text in quotes")]
# Marks a type whose values are kept out of SHOW and errors.
HIDDEN = {"hidden": True}
_SECRET = 'text in quotes, {"Env": "NAME"} or {"File": "path"}'
Secret = Annotated[str, Meta(min_length=1, description=f"{_SECRET}, and not empty", extra=HIDDEN)]
SecretOrNone = Annotated[str, Meta(description=_SECRET, extra=HIDDEN)]


# Gives the secret that {"Env": name} or {"File": path} refers to.
SecretReader: TypeAlias = Callable[[str, str], str]


class NeedsSecrets(Exception):
    """The block cannot be checked until someone who may do so reads its secrets."""


class Revealed(str):
    """A secret that remembers where it came from."""

    reference: Fields
    # What its file has lately held instead, the newest last.
    renewals: tuple[str, ...] = ()


class Options(Struct, frozen=True, kw_only=True, rename="pascal"):
    FIXED: ClassVar[tuple[str, ...]] = ()
    ALIASES: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def create(cls, block: Fields, read: SecretReader | None = None) -> Self:
        given = cls._check(block, False, read)
        for field in msgspec.structs.fields(cls):
            if field.required and field.name not in given:
                raise UniformError(Code.BAD_OPTION, f"option {field.encode_name} is required")
        return cls(**given)

    def altered(self, block: Fields, read: SecretReader | None = None) -> Self:
        """Apply a direct map, or `{"Key": ..., "Value": ...}`, whose value may be text."""
        pair = {key.lower(): value for key, value in block.items()}
        from_text = len(block) == 2 and pair.keys() == {"key", "value"}
        given = self._check(
            {str(pair["key"]): pair["value"]} if from_text else block, from_text, read
        )
        if not given:
            raise UniformError(Code.BAD_OPTION, "ALTER needs an option to change")
        for field in msgspec.structs.fields(self):
            if field.name in given and field.encode_name in self.FIXED:
                cause = f"option {field.encode_name} cannot be changed after creation"
                raise UniformError(Code.BAD_OPTION, cause, field.encode_name)
        return type(self)(**msgspec.structs.asdict(self) | given)

    def shown(self) -> Fields:
        values = zip(_names_and_secrecy(type(self)), msgspec.structs.astuple(self))
        return {name: "***" if value and hidden else value for (name, hidden), value in values}

    def secrets(self) -> list[str]:
        values = zip(_names_and_secrecy(type(self)), msgspec.structs.astuple(self))
        return [text for (_, hidden), text in values if hidden and text and isinstance(text, str)]

    @classmethod
    def _check(cls, block: Fields, from_text: bool, read: SecretReader | None) -> dict[str, Any]:
        fields = {field.encode_name.lower(): field for field in msgspec.structs.fields(cls)}
        given = {}
        for key, value in block.items():
            field = fields.get(cls.ALIASES.get(key.lower(), key.lower()))
            if field is None:
                names = [field.encode_name for field in fields.values()]
                advice = hint(key, names) or f"; the options are {', '.join(names)}"
                raise UniformError(Code.BAD_OPTION, f"unknown option {brief(key)}{advice}", key)
            if field.name in given:
                cause = f"option {field.encode_name} is given twice"
                raise UniformError(Code.BAD_OPTION, cause, key)
            if is_hidden(field.type):
                given[field.name] = _convert_secret(key, value, field.type, read)
            else:
                given[field.name] = _convert(key, value, field.type, from_text)
        return given


@cache
def _names_and_secrecy(schema: type[Options]) -> list[tuple[str, bool]]:
    return [(field.encode_name, is_hidden(field.type)) for field in msgspec.structs.fields(schema)]


def is_hidden(kind: Any) -> bool:
    return kind.__metadata__[0].extra is HIDDEN


def _convert_secret(key: str, value: Value, kind: Any, read: SecretReader | None) -> Any:
    if isinstance(value, dict) and kind.__origin__ is not str:
        return {name: _convert_secret(key, each, Secret, read) for name, each in value.items()}
    match list(value.items()) if isinstance(value, dict) else None:
        case [(source, str(where))] if source.capitalize() in ("Env", "File"):
            if read is None:
                raise NeedsSecrets
            secret = Revealed(read(source.capitalize(), where))
            secret.reference = {source.capitalize(): where}
            return secret
    return _convert(key, value, kind, from_text=False)


def _convert(key: str, value: Value, kind: Any, from_text: bool) -> Any:
    try:
        plain: object = value
        if isinstance(value, Decimal):
            # The parser makes a Decimal of a long integer too.
            plain = int(value) if value.as_tuple().exponent == 0 else float(value)
        converted = msgspec.convert(plain, kind, strict=not from_text)
    except msgspec.ValidationError:
        wanted = kind.__metadata__[0].description
    else:
        if not isinstance(converted, (int, float)) or converted <= MAX_NUMBER:
            return converted
        wanted = f"at most {MAX_NUMBER}"
    shown = "" if is_hidden(kind) else f", not {brief(to_json(value).decode())}"
    raise UniformError(Code.BAD_OPTION, f"option {key} must be {wanted}{shown}", key)
