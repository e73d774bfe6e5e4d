"""Whether JSON is within the limits, so that no protocol can fail on a row once it is popped."""

from typing import Final

import msgspec

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import Fields, check_decoded_size, from_json

# Every digit becomes 0, and whatever can stand before the digits of an exponent becomes e.
_NUMBER_SHAPES: Final = bytes.maketrans(b"123456789E+-", b"000000000eee")
_LONG_EXPONENT: Final = b"e" + b"0" * 18
_LONG_INTEGER: Final = b"0" * 4299

_SHORT_TEXT: Final = 512
_is_ascii: Final = bytes.isascii
_replace: Final = bytes.replace

_ALL_SQUARE: Final = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE: Final = bytes([byte for byte in range(256) if byte not in b'"[]{}'])
# Whatever can follow a backslash stays too, so that none comes to stand before another quote.
_NOR_ESCAPES: Final = _NOT_STRUCTURE.translate(None, b"\\/bfnrtu")


def parse_object(text: bytes) -> Fields | None:
    """None if it is not JSON. Raises UniformError if it is past a limit."""
    check_decoded_size(text)
    try:
        fields: Fields = from_json(text)
    except (msgspec.ValidationError, ArithmeticError):
        raise UniformError(Code.BAD_VALUE, "a number in the row is too large to read") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        return None
    if nests_too_deep(text):
        raise _too_deep()
    return fields


def is_surely_readable(text: bytes) -> bool:
    """For text whose JSON syntax has been checked: its UTF-8 is valid and its numbers are short.
    If this says no, only `parse_object` can tell."""
    if not _is_ascii(text):
        try:
            text.decode()
        except UnicodeDecodeError:
            return False
    if len(text) > _SHORT_TEXT and not _may_have_long_number(text):
        return True
    shapes = text.translate(_NUMBER_SHAPES)
    if len(shapes) >= len(_LONG_INTEGER) and shapes.find(_LONG_INTEGER) >= 0:
        return False
    # On a short text, `find` spends longer on its arguments than this takes in all.
    return len(_replace(shapes, _LONG_EXPONENT, b"")) == len(shapes)


def _may_have_long_number(text: bytes) -> bool:
    """Looks at every third byte, of which a number of 18 digits has six in a row."""
    sample = text[::3].translate(_NUMBER_SHAPES)
    at = sample.find(b"000000")
    while at >= 0 and not text[3 * at : 3 * at + 16].isdigit():
        at = sample.find(b"000000", at + 1)
    return at >= 0


def nests_too_deep(text: bytes) -> bool:
    """For valid JSON."""
    allowed = LIMITS.nesting
    if len(text) <= 2 * allowed:
        return False
    has_escapes = text.find(b"\\") >= 0
    structure = text.translate(_ALL_SQUARE, _NOR_ESCAPES if has_escapes else _NOT_STRUCTURE)
    if structure.count(b"[") <= allowed:
        return False
    if has_escapes:
        structure = structure.replace(b"\\\\", b"").replace(b'\\"', b"")
        structure = structure.translate(None, _NOT_STRUCTURE)
    brackets = _outside_strings(structure)
    while len(brackets) > 2 * allowed >= 0:
        brackets, allowed = brackets.replace(b"[]", b""), allowed - 1
    return allowed < 0


def _outside_strings(structure: bytes) -> bytes:
    """The brackets, given only brackets and the quotes around strings."""
    brackets = structure.translate(None, b'"')
    # Nearly always the quotes are all in adjacent pairs, and so no string holds a bracket.
    if 2 * structure.count(b'""') == len(structure) - len(brackets):
        return brackets
    return b"".join(structure.split(b'"')[::2])


def _too_deep() -> UniformError:
    return UniformError(Code.TOO_LARGE, f"a row may nest at most {LIMITS.nesting} deep")
