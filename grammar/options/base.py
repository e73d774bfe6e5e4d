"""The types of options, and how an options block is checked."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeAlias, get_origin

import msgspec
from msgspec import Meta, Struct

from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.limits import MAX_DURATION_MS, MAX_NAME_CHARS, MAX_NUMBER, MIB
from uniform.grammar.values import Fields, Value, from_json, to_json

Positive = Annotated[int, Meta(ge=1, description="a whole number of 1 or more")]
Natural = Annotated[int, Meta(ge=0, description="a whole number of 0 or more")]
Forced = Annotated[int, Meta(ge=-1, description="a whole number of 0 or more, or -1 for off")]
Duration = Annotated[
    int, Meta(ge=0, le=MAX_DURATION_MS, description="whole milliseconds, from 0 to ten years")
]
Timeout = Annotated[int, Meta(ge=1, le=MAX_DURATION_MS, description="1 or more milliseconds")]
Threshold = Annotated[float, Meta(ge=-1, description="milliseconds, or -1 for off")]
ReadSize = Annotated[int, Meta(ge=1, le=16 * MIB, description="a number of bytes up to 16 MiB")]
Flag = Annotated[bool, Meta(description="true or false")]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS, description="a name in quotes")]
NameOrNone = Annotated[str, Meta(max_length=MAX_NAME_CHARS, description='a name in quotes, or ""')]
Text = Annotated[str, Meta(description="text in quotes")]
JsonObject = Annotated[dict[str, Any] | str, Meta(description="a JSON object, or its text")]
# Marks a type whose values are kept out of SHOW, errors and the journal.
HIDDEN = {"hidden": True}
_KEY = HIDDEN | {"key": True}
_SECRET = 'text in quotes, {"Env": "NAME"} or {"File": "path"}'
_NOT_EMPTY = f"{_SECRET}, and not empty"
Secret = Annotated[str, Meta(min_length=1, description=_NOT_EMPTY, extra=HIDDEN)]
SecretOrNone = Annotated[str, Meta(description=_SECRET, extra=HIDDEN)]
_SEVERAL = HIDDEN | {"several": True}
_OR_A_LIST = f"{_NOT_EMPTY}; or a list of up to 8 of those"
_NotEmpty = Annotated[str, Meta(min_length=1)]
_Several = Annotated[list[_NotEmpty], Meta(min_length=1, max_length=8)]
Secrets = Annotated[_NotEmpty | _Several, Meta(description=_OR_A_LIST, extra=_SEVERAL)]
SecretsOrNone = Annotated[str | _Several, Meta(description=_OR_A_LIST, extra=_SEVERAL)]
EncryptionKey = Annotated[str, Meta(min_length=1, description=_NOT_EMPTY, extra=_KEY)]
EncryptionKeyOrNone = Annotated[str, Meta(description=_SECRET, extra=_KEY)]

# The sources that a statement may refer to.
SOURCES = ("Env", "File")
# The source of a secret that was given as text, once the catalog has taken the text out.
CONCEALED = "Secret"

# Gives the text that a reference such as {"Env": name} stands for, from those two words.
Reader: TypeAlias = Callable[[str, str], str]


class Revealed(str):
    """A secret that remembers where it came from."""

    reference: Fields
    # What its file has lately held instead, the newest last.
    renewals: tuple[str, ...] = ()


class Missing(str):
    """Stands in for a secret that cannot be had. What needs that secret must refuse to work."""


def one_of(choices: Any) -> Any:
    return Meta(description=f"one of {', '.join(map(repr, choices.__args__))}")


def bad_option(option: str, complaint: str) -> UniformError:
    return UniformError(Code.BAD_OPTION, f"option {option} {complaint}", option)


def reference_in(value: Value, sources: tuple[str, ...] = SOURCES) -> tuple[str, str] | None:
    match list(value.items()) if isinstance(value, dict) else None:
        case [(source, str(where))] if source.capitalize() in sources:
            return source.capitalize(), where
    return None


def each_of(secrets: str | list[str]) -> list[str]:
    return secrets if isinstance(secrets, list) else [secrets] if secrets else []


class Option:
    """One option of a schema."""

    def __init__(self, field: msgspec.structs.FieldInfo) -> None:
        self.name, self.attribute, self.is_required = field.encode_name, field.name, field.required
        self._type, meta = field.type, field.type.__metadata__[0]
        self.description: str = meta.description
        self.is_hidden, self.is_encryption_key = meta.extra is not None, meta.extra is _KEY
        self._origin = get_origin(field.type.__origin__)
        # An object of names, each of whose values may be a reference.
        self.is_map = self._origin is dict
        # One secret or a list of them, each of which may be a reference.
        self._takes_several = meta.extra is _SEVERAL
        # A Patch may be any object, so there one never stands for a reference.
        self._takes_objects = field.type.__origin__ == JsonObject.__origin__  # type: ignore[attr-defined]
        self.default: Any = {} if self.is_map else None if field.required else field.default

    def checked(self, typed: str, value: Value, from_text: bool) -> Value:
        """The value in its usual spelling. References stay as they are."""
        if self.is_map and isinstance(value, dict):
            references = {k: dict([found]) for k, v in value.items() if (found := reference_in(v))}
            for name in value.keys() - references.keys() if self.is_hidden else ():
                _convert(name, value[name], Secret, False)
            plain = _convert(typed, value | dict.fromkeys(references, ""), self._type, False)
            return from_json(to_json(plain | references))  # type: ignore[no-any-return]
        if self._takes_several and isinstance(value, list):
            found_in = list(map(reference_in, value))
            _convert(typed, ["?" if f else v for v, f in zip(value, found_in)], self._type, False)
            return [dict([f]) if f else v for v, f in zip(value, found_in)]
        if not self._takes_objects and (found := reference_in(value)):
            return dict([found])
        return from_json(to_json(_convert(typed, value, self._type, from_text)))  # type: ignore[no-any-return]

    def parts_of(self, checked: Value) -> list[Value]:
        """Those that may be references."""
        if self.is_map and isinstance(checked, dict):
            return list(checked.values())
        if self._takes_several and isinstance(checked, list):
            return checked
        return [] if self._takes_objects else [checked]

    def converted(self, checked: Value) -> Any:
        """For one that has no references."""
        return _convert(self.name, checked, self._type, False)

    def read(self, checked: Value, read: Reader) -> Any:
        """With its references looked up."""
        if self.is_map and isinstance(checked, dict):
            texts = {name: self._text_of(each, read) for name, each in checked.items()}
            _convert(self.name, texts, self._type, False, is_quoted=False)
            return texts
        if self._takes_several and isinstance(checked, list):
            return [self._text_of(each, read) for each in checked]
        text = checked if self._takes_objects else self._text_of(checked, read)
        if text is checked:
            return self.converted(checked)
        if self.is_hidden:
            return text
        if self._origin is tuple:
            text = [each.strip() for each in str(text).split(",")]
        return _convert(self.name, text, self._type, True, is_quoted=False)

    def _text_of(self, value: Value, read: Reader) -> Value:
        found = reference_in(value, (*SOURCES, CONCEALED) if self.is_hidden else SOURCES)
        if found is None:
            return value
        if found[0] == CONCEALED or not self.is_hidden:
            return read(*found)
        secret = Revealed(read(*found))
        secret.reference = dict([found])
        return secret


class Options(Struct, frozen=True, kw_only=True, rename="pascal"):
    """A schema, and its values. A block is the options as a statement gives them."""

    # ALTER cannot change these, though an edit of the playbook can.
    FIXED: ClassVar[tuple[str, ...]] = ()
    ALIASES: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def checked(cls, block: Fields) -> Fields:
        """A CREATE's block, in its usual spelling. Nothing that it refers to is read."""
        given = cls._checked(block, from_text=False)
        options = options_of(cls)
        if any(reference_in(part) for n, v in given.items() for part in options[n].parts_of(v)):
            cls._require(given)
        else:
            cls.of({name: options[name].converted(value) for name, value in given.items()})
        return given

    @classmethod
    def checked_changes(cls, block: Fields) -> Fields:
        """An ALTER's block: a map, or `{"Key": ..., "Value": ...}`, whose value may be text."""
        pair = {key.lower(): value for key, value in block.items()}
        from_text = len(block) == 2 and pair.keys() == {"key", "value"}
        given = cls._checked({str(pair["key"]): pair["value"]} if from_text else block, from_text)
        if not given:
            raise UniformError(Code.BAD_OPTION, "ALTER needs an option to change")
        for name in filter(given.__contains__, cls.FIXED):
            cause = f"option {name} cannot be changed after creation"
            raise UniformError(Code.BAD_OPTION, cause, name)
        return given

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From values that have been checked and read, by the names of their options."""
        cls._require(values)
        return cls(**{options_of(cls)[name].attribute: value for name, value in values.items()})

    def values(self) -> dict[str, Any]:
        return dict(zip(options_of(type(self)), msgspec.structs.astuple(self)))

    def shown(self) -> Fields:
        values = zip(options_of(type(self)).values(), msgspec.structs.astuple(self))
        return {each.name: "***" if value and each.is_hidden else value for each, value in values}

    def secrets(self) -> list[str]:
        values = zip(options_of(type(self)).values(), msgspec.structs.astuple(self))
        hidden = (text for each, value in values if each.is_hidden for text in each.parts_of(value))
        return [text for text in hidden if text and isinstance(text, str)]

    @classmethod
    def _require(cls, given: Mapping[str, object]) -> None:
        for name, option in options_of(cls).items():
            if option.is_required and name not in given:
                raise UniformError(Code.BAD_OPTION, f"option {name} is required")

    @classmethod
    def _checked(cls, block: Fields, from_text: bool) -> Fields:
        options = {name.lower(): option for name, option in options_of(cls).items()}
        given: Fields = {}
        for key, value in block.items():
            option = options.get(cls.ALIASES.get(key.lower(), key.lower()))
            if option is None:
                names = list(options_of(cls))
                advice = hint(key, names) or f"; the options are {', '.join(names)}"
                raise UniformError(Code.BAD_OPTION, f"unknown option {brief(key)}{advice}", key)
            if option.name in given:
                raise UniformError(Code.BAD_OPTION, f"option {option.name} is given twice", key)
            given[option.name] = option.checked(key, value, from_text)
        return given


@cache
def options_of(schema: type[Options]) -> dict[str, Option]:
    return {field.encode_name: Option(field) for field in msgspec.structs.fields(schema)}


def _convert(key: str, value: Value, kind: Any, from_text: bool, is_quoted: bool = True) -> Any:
    meta = kind.__metadata__[0]
    try:
        plain: object = value
        if isinstance(value, Decimal):
            # The parser makes a Decimal of a long integer too.
            plain = int(value) if value.as_tuple().exponent == 0 else float(value)
        converted = msgspec.convert(plain, kind, strict=not from_text)
    except msgspec.ValidationError:
        wanted = meta.description
    else:
        if not isinstance(converted, (int, float)) or converted <= MAX_NUMBER:
            return converted
        wanted = f"at most {MAX_NUMBER}"
    shown = f", not {brief(to_json(value).decode())}" if is_quoted and not meta.extra else ""
    raise UniformError(Code.BAD_OPTION, f"option {key} must be {wanted}{shown}", key)
