"""Where one statement ends and the next begins."""

import re
from collections.abc import Iterator

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.parsing.syntax import (
    FIRST_WORDS,
    REFUSED_FIRST_WORDS,
    locate,
    pattern_of,
    what_may_follow,
)

_LITERAL, _COMMENT, _QUOTED_NAME = map(pattern_of, ("LITERAL", "COMMENT", "QUOTED_NAME"))
_STRING = rf"""(?=['"]){_LITERAL}"""
_METADATA = rf"""{pattern_of("_METADATA")}(?:{_STRING}|[^*'"]|\*(?!/))*+\*/"""
_VERSIONED = pattern_of("_VERSIONED")
_TOKEN = re.compile(
    rf"(?P<blank>[^\S\n]++|{_COMMENT})|(?P<newline>\n)|(?P<semicolon>;)|(?P<metadata>{_METADATA})"
    rf"|{_LITERAL}|{_QUOTED_NAME}|{_VERSIONED}"
    rf"|(?P<word>{pattern_of('NAME')})|(?P<open>[(\[{{])|(?P<close>[)\]}}])"
    r"""|(?P<unclosed>['"`]|/\*)|\w++|."""
)
# The mysql command sends a lone metadata comment with what follows, which may be another.
_UP_TO_SEMICOLON = re.compile(
    rf"""(?:[\s;]++|{_COMMENT})*+({_METADATA}(?=\s*+{pattern_of("_METADATA")})"""
    rf"""|(?:[^;'"`/#-]++|{_COMMENT}|{_METADATA}|{_STRING}|{_QUOTED_NAME}"""
    rf"""|{_VERSIONED}|(?:['"`]|/\*)[\s\S]*|[^;])*+)"""
)
_UNDECODABLE = re.compile("[\udc80-\udcff]")
# LOCK is left out because LOCK IN SHARE MODE continues a SELECT, which must then not run alone.
_STARTERS = FIRST_WORDS | REFUSED_FIRST_WORDS - {"LOCK"}


def split_at_semicolons(text: str) -> Iterator[str]:
    """The statements of one query from a client, in which line ends mean nothing. At least one."""
    pieces = filter(None, (piece[1] for piece in _UP_TO_SEMICOLON.finditer(text)))
    yield next(pieces, "")
    yield from pieces


class Passage(Struct, frozen=True):
    """The text of one statement, and where it stands in its script."""

    text: str
    origin: str
    line: int
    column: int

    def checked_text(self) -> str:
        """Scripts are decoded with surrogateescape, so that a bad byte spoils one statement."""
        for token in _TOKEN.finditer(self.text) if _UNDECODABLE.search(self.text) else ():
            if token.lastgroup != "blank" and (bad := _UNDECODABLE.search(token[0])):
                error = UniformError(Code.SYNTAX, "this is not UTF-8; save the file as UTF-8")
                raise error.at(self.text, token.start() + bad.start())
        return self.text

    def blame(self, error: UniformError) -> str:
        line, column = locate(error, self.text).position or (1, 1)
        column += self.column - 1 if line == 1 else 0
        return f"{self.origin}:{self.line + line - 1}:{column}: {error.cause}"


class ScriptSplitter:
    """Cuts a playbook or standard input into statements, as its text arrives."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._unscanned = ""
        self._line, self._column = 1, 1
        self._start = 1, 1
        self._tokens: list[str] = []
        self._depth = 0
        self._last_code = ""
        self._ends_with_line = False
        self._at_line_start = True

    @property
    def mid_statement(self) -> bool:
        return bool(self._tokens or self._unscanned.strip())

    def feed(self, text: str) -> Iterator[Passage]:
        lines, newline, partial = (self._unscanned + text).rpartition("\n")
        yield from self._scan(lines + newline, final=False)
        self._unscanned += partial
        # Someone may be waiting for the answer to a statement that nothing could extend.
        if self._tokens and not self._depth and not self._unscanned:
            following = what_may_follow("".join(self._tokens))
            if following - {"DOT"} == {"$END", "SEMICOLON"}:
                yield from self._cut()

    def finish(self) -> Iterator[Passage]:
        yield from self._scan(self._unscanned, final=True)
        yield from self._cut()

    def _scan(self, text: str, final: bool) -> Iterator[Passage]:
        self._unscanned = ""
        for token in _TOKEN.finditer(text):
            if token.lastgroup == "unclosed":
                if final:
                    yield from self._take("unclosed", text[token.start() :])
                else:
                    self._unscanned = text[token.start() :]
                return
            yield from self._take(token.lastgroup, token[0])

    def _take(self, kind: str | None, token: str) -> Iterator[Passage]:
        if kind == "semicolon" or (kind == "newline" and self._ends_with_line):
            yield from self._cut()
        elif kind in ("blank", "newline"):
            self._tokens += [token] if self._tokens else []
        else:
            if self._at_line_start and self._begins_another(kind, token):
                yield from self._cut()
            if not self._tokens:
                self._start = self._line, self._column
            self._depth += (kind == "open") - (kind == "close")
            closes_options = self._depth == 0 and self._last_code + token == "})"
            self._ends_with_line = closes_options or (kind == "metadata" and not self._tokens)
            self._tokens.append(token)
            self._last_code = token
        self._at_line_start = kind == "newline" or (kind == "blank" and self._at_line_start)
        self._line += token.count("\n")
        self._column = (
            len(token) - token.rfind("\n") if "\n" in token else self._column + len(token)
        )

    def _begins_another(self, kind: str | None, token: str) -> bool:
        if not self._tokens or self._depth > 0:
            return False
        word = token.upper()
        if kind != "metadata" and word not in _STARTERS:
            return False
        # After EXPLAIN, a comma or AND, even a word such as SELECT continues the statement.
        following = what_may_follow("".join(self._tokens))
        return "$END" in following or not following & {word, "NAME"}

    def _cut(self) -> Iterator[Passage]:
        tokens, self._tokens, self._depth, self._ends_with_line = self._tokens, [], 0, False
        if tokens:
            yield Passage("".join(tokens).rstrip(), self._origin, *self._start)
