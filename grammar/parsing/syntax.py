"""Text to a Lark tree, and errors that say where and why that failed."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.limits import LIMITS, MAX_TOKENS

_NO_JOINS = "joins are not supported: a statement pops from one table"
_NO_LOCKS = "locks are not supported, nor needed: a pop is atomic"
_NO_DUMPS = "this looks like a dump, which would empty the table: SELECT removes rows; use PEEK"
_REFUSED = {
    "ORDER": "ORDER BY is not supported: rows leave in queue order",
    "GROUP": "GROUP BY is not supported: it would consume rows that it does not return",
    "HAVING": "HAVING is not supported: filter with WHERE",
    "DISTINCT": "DISTINCT is not supported: it would consume rows that it does not return",
    "UNION": "UNION is not supported: a statement pops from one table",
    "SQL_NO_CACHE": _NO_DUMPS,
    "REPLACE": "REPLACE is not supported: use UPDATE, or INSERT IGNORE",
    "LOCK": f"LOCK TABLES and other {_NO_LOCKS}",
    **dict.fromkeys(("UNLOCK", "FOR"), _NO_LOCKS),
    **dict.fromkeys(("JOIN", "INNER", "LEFT", "RIGHT", "CROSS", "NATURAL"), _NO_JOINS),
}
# By how the text ends, at the word that cannot be parsed.
_REFUSED_PHRASES = {
    r"FOREIGN\s+KEY\s*\(?[^()]*|FOREIGN|REFERENCES": (
        "foreign keys are not supported: the row that one refers to may be popped at any time"
    ),
    r"(?:NULL|(?:CURRENT_)?TIMESTAMP|NOW)[\s()0-9]*ON": (
        "ON UPDATE is not supported: set the column in UPDATE"
    ),
    r"DISTINCT\s*\*\s*FROM\s+\S+": _REFUSED["DISTINCT"],
    r"SQL_NO_CACHE\s*\*\s*FROM\s+\S+": _NO_DUMPS,
    r"WHERE\b[\s\S]*\s[-+*/%]": "arithmetic is not supported in WHERE",
    r"GENERATED": "generated columns are not supported",
    r"RETURNING": "RETURNING is not supported: an INSERT answers with a count and an id",
    r"(?:VALUES?|SET)\b[\s\S]*\s(?:ON|AS)|(?<=\w)[')]+\s+(?:ON|AS)": (
        "ON DUPLICATE KEY UPDATE is not supported, as a consumer may have the row already; "
        "use INSERT IGNORE, or UPDATE"
    ),
    r"INSERT\b[^;]*\sSELECT": "INSERT ... SELECT is not supported: to move rows, use REDRIVE",
    r"FROM\s*\(": "subqueries are not supported: a statement pops from one table",
}
_UNMENTIONED = {"SEMICOLON", "_METADATA", "_VERSIONED", "_PEEK_AT"}
_DESCRIPTIONS = {
    "$END": "the end of the statement",
    "NAME": "a name",
    "QUOTED_NAME": "a name",
    "LITERAL": "a value",
    "COMPARATOR": "a comparison",
    "VARIABLE": "a variable",
    "MARK": "a name",
    "ADDRESS": "an address",
}


class _Bounded(PostLex):
    # Lexing whole words everywhere keeps ORIGIN from being read as OR IGIN.
    always_accept = ("NAME",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        for count, token in enumerate(stream):
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            if depth > LIMITS.nesting:
                raise UniformError(Code.TOO_LARGE, f"brackets nest deeper than {LIMITS.nesting}")
            if count >= MAX_TOKENS:
                raise UniformError(Code.TOO_LARGE, f"the statement has over {MAX_TOKENS} tokens")
            yield token


_lark = Lark(
    files(__package__).joinpath("language.lark").read_text("utf-8"),
    parser="lalr",
    postlex=_Bounded(),
    # Building the tables is half of a start. They are pickled, so they go where only those who
    # could change the code can write.
    cache=str(files(__package__).joinpath("__pycache__/language.tables")),
)


def pattern_of(terminal: str) -> str:
    """A terminal as a regular expression, for code that scans text without parsing it."""
    return f"(?:{_lark.get_terminal(terminal).pattern.to_regexp()})"


def _keywords(terminals: Iterable[str]) -> list[str]:
    patterns = (_lark.get_terminal(name).pattern for name in terminals if name != "$END")
    return sorted(pattern.value for pattern in patterns if pattern.value.isalpha())


FIRST_WORDS = frozenset(_keywords(_lark.parse_interactive("").accepts()))
REFUSED_FIRST_WORDS = frozenset(("REPLACE", "LOCK", "UNLOCK"))
# A quote or comment that never closes swallows the rest, so that no text is scanned twice.
UNCLOSED = rf"""(?!{pattern_of("_METADATA")}|{pattern_of("_VERSIONED")})(?:['"`]|/\*)[\s\S]*"""
WORD = re.compile(
    rf"(?P<comment>{pattern_of('COMMENT')})|(?P<literal>{pattern_of('LITERAL')})"
    rf"|{pattern_of('QUOTED_NAME')}|{pattern_of('NAME')}|\w++|{UNCLOSED}"
)


def parse_tree(text: str, may_add_as: bool = True) -> Tree[Token]:
    try:
        return _lark.parse(text)
    except UnexpectedCharacters as failure:
        raise _stray_character(text, failure.pos_in_stream or 0) from None
    except UnexpectedToken as failure:
        if may_add_as and _is_used_alias(text, failure.token):
            at = failure.token.start_pos or 0
            return parse_tree(f"{text[:at]}AS {text[at:]}", may_add_as=False)
        raise _stray_token(text, failure) from None


def _is_used_alias(text: str, token: Token) -> bool:
    """Whether it follows the table's name, and also qualifies a column, as j does in j.kind."""
    if token.type not in ("NAME", "QUOTED_NAME") or len(text) > MAX_TOKENS:
        return False
    words = [word for word in WORD.finditer(text) if not word.lastgroup]
    before = [word[0].upper() for word in words if word.start() < (token.start_pos or 0)]
    qualifiers = (word[0] for word in words if text.startswith(".", word.end()))
    return "FROM" in before[-3:-1] and token in qualifiers


def what_may_follow(text: str) -> set[str]:
    """The terminals that could come next, $END among them. None can follow an error."""
    parser = _lark.parse_interactive(text)
    try:
        parser.exhaust_lexer()
    except (UnexpectedCharacters, UnexpectedToken, UniformError):
        return set()
    accepted: set[str] = parser.accepts()
    return accepted


def keywords_after(text: str) -> list[str]:
    return _keywords(what_may_follow(text))


def locate(error: UniformError, text: str) -> UniformError:
    """Point an error at the word that it is about, or else at the statement's start."""
    if error.position is not None:
        return error
    if error.about and len(text) <= MAX_TOKENS:
        code = WORD.sub(lambda word: " " * len(word[0]) if word["comment"] else word[0], text)
        word = re.escape(error.about)
        for pattern in (rf"""(["']){word}\1(?=\s*:)""", rf"(?<!\w){word}(?!\w)"):
            if found := re.search(pattern, code) or re.search(pattern, code, re.IGNORECASE):
                return error.at(text, found.start())
    return error.at(text, len(text) - len(text.lstrip()))


def _stray_character(text: str, offset: int) -> UniformError:
    char = text[offset]
    if char in "'\"`":
        cause = f"this {char} is never closed"
    elif text.startswith("/*", offset):
        cause = "this comment is never closed"
    elif char in "\u2018\u2019\u201c\u201d":
        cause = f"{char} is a typographic quote; use ' or \""
    else:
        cause = f"unexpected character {char!r}"
    return UniformError(Code.SYNTAX, cause).at(text, offset)


def _stray_token(text: str, failure: UnexpectedToken) -> UniformError:
    token = failure.token
    at_end = token.type == "$END"
    offset = (token.end_pos if at_end else token.start_pos) or 0
    before = text[max(offset - 400, 0) : offset].upper()
    last_word = "".join(before.split()[-1:])
    if reason := _refusal("" if at_end else token, last_word, before):
        return UniformError(Code.UNSUPPORTED, reason).at(text, offset)
    expected = set(failure.accepts or failure.expected) - _UNMENTIONED
    advice = hint(token, _keywords(expected)) if token.type == "NAME" else ""
    if not advice and before.strip():
        names = {
            _DESCRIPTIONS.get(name) or _lark.get_terminal(name).pattern.value for name in expected
        }
        advice = f"; expected {' or '.join(sorted(names))}"
    # A misplaced string may be a secret, so it is not quoted back.
    found = "end of statement" if at_end else "string" if token[-1] in "'\"" else brief(token)
    if not at_end and re.search(r":\s*[^\s,'\"]*\Z", before):
        found, advice = "word", "; an option's text goes in quotes"
    elif not at_end and token[-1].isalnum() and re.search(r":\s*['\"][^}]*\Z", before):
        # A stray quote ends a secret early, and this may be the rest of it.
        found, advice = "word", "; is a quote or a comma out of place?"
    return UniformError(Code.SYNTAX, f"unexpected {found}{advice}").at(text, offset)


def _refusal(token: str, last_word: str, before: str) -> str | None:
    if token.startswith(("/*!", "/*M!")):
        return f"a /*! comment may only wrap SET; {_NO_DUMPS}"
    if token == "," and re.search(r"\bFROM\s+\S+\s*$", before):
        return _NO_JOINS
    for pattern, reason in _REFUSED_PHRASES.items():
        if re.search(rf"\b(?:{pattern})$", f"{before} {token[:20].upper()}"):
            return reason
    if last_word in ("DISTINCT", "SQL_NO_CACHE"):
        return _REFUSED[last_word]
    return _REFUSED.get(token.upper())
