"""LIKE patterns."""

import re
from collections.abc import Callable
from functools import lru_cache

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_PATTERN_CHARS


@lru_cache(maxsize=256)
def like_matcher(pattern: str, escape: str = "\\") -> Callable[[str], object]:
    """A function whose result is true for the texts that match."""
    if len(pattern) > MAX_PATTERN_CHARS:
        cause = f"a LIKE pattern may have at most {MAX_PATTERN_CHARS} characters"
        raise UniformError(Code.TOO_LARGE, cause)
    pieces = [""]
    chars = iter(pattern)
    for char in chars:
        if char == escape:
            pieces[-1] += re.escape(next(chars, escape))
        elif char == "%":
            pieces.append("")
        else:
            pieces[-1] += "." if char == "_" else re.escape(char)
    first, *rest = pieces
    # The earliest place for a middle piece is always a best one, so it is never tried again.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    last = f".*{rest[-1]}" if rest else ""
    return re.compile(first + middle + last, re.DOTALL).fullmatch
