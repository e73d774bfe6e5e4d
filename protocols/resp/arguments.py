"""Reads the words of a command. Errors are worded as Redis's are, since programs match on them."""

import re
from typing import Final

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import MAX_DURATION_MS, MAX_KEYS, MAX_NUMBER
from uniform.grammar.values import to_number
from uniform.protocols.resp.parser import Words

_is_integer: Final = re.compile(rb"0|-?[1-9][0-9]{0,18}").fullmatch
# Redis counts a timeout in milliseconds, in 64 bits.
_LONGEST_TIMEOUT_SECONDS: Final = 2**63 // 1000


def text_of(word: bytes) -> str:
    return word.decode("utf-8", "surrogateescape")


def bad(cause: str = "syntax error") -> UniformError:
    return UniformError(Code.BAD_VALUE, cause)


def integer(
    word: bytes, least: int = -MAX_NUMBER, cause: str = "value is not an integer or out of range"
) -> int:
    if not (_is_integer(word) and least <= int(word) <= MAX_NUMBER):
        raise bad(cause)
    return int(word)


def keys_in(words: Words) -> list[str]:
    if len(words) > MAX_KEYS:
        raise UniformError(Code.TOO_LARGE, f"a command may name {MAX_KEYS} keys")
    return [text_of(word) for word in words]


def timeout(word: bytes) -> float:
    seconds = to_number(text_of(word))
    if seconds is None or seconds > _LONGEST_TIMEOUT_SECONDS:
        raise bad("timeout is not a float or out of range")
    return seconds_to_wait(float(seconds))


def seconds_to_wait(seconds: float) -> float:
    """Clients say "for ever" with 0, or with the largest number that they have."""
    if seconds < 0:
        raise bad("timeout is negative")
    return seconds if 0 < seconds <= MAX_DURATION_MS // 1000 else float("inf")


def wrong_count(name: bytes) -> UniformError:
    cause = f"wrong number of arguments for '{text_of(name).lower()}' command"
    return UniformError(Code.SYNTAX, cause)


def unknown_subcommand(words: Words) -> UniformError:
    cause = f"unknown subcommand '{brief(text_of(words[1]))}' of {text_of(words[0]).upper()}"
    return UniformError(Code.UNSUPPORTED, cause)
