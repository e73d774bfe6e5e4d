"""Whether JSON is within the limits, so that no protocol can fail on a row once it is popped."""

from codecs import escape_decode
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
_BYTES_PER_LOOK: Final = 128
_is_ascii: Final = bytes.isascii
_replace: Final = bytes.replace

# A row's structure is its brackets, all made square, and an n for each quote around a string. With
# a t for whatever else can follow a backslash, its escapes are also Python's.
_AS_STRUCTURE: Final = bytes.maketrans(b'{}"/bfnru', b"[]ntttttt")
_NOT_STRUCTURE: Final = bytes(range(256)).translate(None, b'"[]{}')
_NOR_ESCAPES: Final = _NOT_STRUCTURE.translate(None, b"\\/bfnrtu")
_OF_ESCAPES: Final = b"t\t\n\\"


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
    """Looks at every sixth byte, of which a number of 18 digits has three in a row."""
    sample, at = text[::6].translate(_NUMBER_SHAPES), -1
    # Where digits are dense, it is quicker to look at every byte.
    for _ in range(len(text) // _BYTES_PER_LOOK):
        at = sample.find(b"000", at + 1)
        if at < 0:
            return False
        if text[6 * at : 6 * at + 13].isdigit():
            break
    return True


def nests_too_deep(text: bytes) -> bool:
    """For valid JSON."""
    allowed = LIMITS.nesting
    if len(text) <= 2 * allowed:
        return False
    # Deleting a byte is several times as quick as counting it.
    rest = _replace(_replace(text, b"{", b"", allowed + 1), b"[", b"", allowed + 1)
    if len(text) - len(rest) <= allowed:
        return False
    if text.find(b"\\") < 0:
        structure = text.translate(_AS_STRUCTURE, _NOT_STRUCTURE)
    else:
        structure = escape_decode(text.translate(_AS_STRUCTURE, _NOR_ESCAPES))[0]
        structure = structure.translate(None, _OF_ESCAPES)
    brackets = _outside_strings(structure)
    while len(brackets) > 2 * allowed >= 0:
        brackets, allowed = brackets.replace(b"[]", b""), allowed - 1
    return allowed < 0


def _outside_strings(structure: bytes) -> bytes:
    brackets = structure.translate(None, b"n")
    # Nearly always the quotes are all in adjacent pairs, and so no string holds a bracket.
    if 2 * structure.count(b"nn") == len(structure) - len(brackets):
        return brackets
    return b"".join(structure.split(b"n")[::2])


def _too_deep() -> UniformError:
    return UniformError(Code.TOO_LARGE, f"a row may nest at most {LIMITS.nesting} deep")
