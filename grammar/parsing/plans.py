"""The plan cache: texts that differ only in their literals are parsed once."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_CACHED_PLANS, MAX_CACHED_SHAPE_CHARS, MAX_VALUES
from uniform.grammar.parsing.literals import DEFAULT, PLACEHOLDER, Bound, Literal
from uniform.grammar.parsing.lone_rows import LoneRow, lone_row_for, opening_of
from uniform.grammar.parsing.parser import Plan, make_plan
from uniform.grammar.parsing.syntax import UNCLOSED, locate, pattern_of
from uniform.grammar.statements import Insert, Statement
from uniform.grammar.values import Value

# The text before, between and after a statement's literals.
Shape: TypeAlias = tuple[str, ...]

_LITERAL = pattern_of("LITERAL")
_NOT_A_LITERAL = "|".join(map(pattern_of, ("COMMENT", "QUOTED_NAME", "_VERSIONED")))
_split = re.compile(
    rf"((?:[\s(),=*]++|(?!{_LITERAL})(?:{pattern_of('NAME')}|{_NOT_A_LITERAL}|{UNCLOSED}|\w++|.))*+)"
    rf"({_LITERAL}|\Z)"
).split
# Five times as fast, for it finds only unsigned numbers and single-quoted strings that stand clear
# of their neighbours. If it misses a literal or invents one, no cached shape fits what is left.
_split_quickly = re.compile(
    r"(['0-9](?<=[\s(,=<>].)(?:(?<=')(?:[^'\\]++|\\.)*+'|(?<!')[0-9]*+(?:\.[0-9]++)?)(?![^\s),;]))"
).split
_FIRST_ROW = re.compile(r"\bVALUES?\s*\(\s*\Z", re.IGNORECASE)
_HAS_DEFAULT = re.compile(r"[(,]\s*+DEFAULT\s*+[,)]", re.IGNORECASE).search
_split_at_defaults = re.compile(r"\bDEFAULT\b", re.IGNORECASE | re.ASCII).split
_UP_TO_ROWS = re.compile(r"\s*+INSERT\b[^#/]*?[\s)]VALUES?\s*+(?=\()", re.IGNORECASE).match
_is_punctuation = re.compile(r"[\s(),;]++").fullmatch


class Prepared:
    """A statement with `?` in place of some values."""

    def __init__(self, plan: Plan, literals: list[str]) -> None:
        self._plan = plan
        self._literals: list[Literal] = [*literals]
        self._slots = [at for at, literal in enumerate(literals) if literal == PLACEHOLDER]
        self.parameter_count = len(self._slots)

    def bind(self, values: Sequence[Value]) -> Statement:
        literals = self._literals.copy()
        for number, at in enumerate(self._slots):
            literals[at] = Bound(values[number])
        return self._plan(literals)


class PlanCache:
    def __init__(self) -> None:
        self.enabled = True
        self.hits = self.misses = 0
        self._plans: dict[Shape, Plan] = {}
        # Consumers repeat one text, values and all, so whole statements are kept too.
        self._statements: dict[str, Statement] = {}
        # By an INSERT's text up to its first value. None for one that needs its plan.
        self._lone_rows: dict[str, LoneRow | None] = {}

    def __len__(self) -> int:
        return len(self._plans)

    def switch(self, enabled: bool) -> None:
        self.enabled = enabled
        if not enabled:
            self._plans.clear()
            self._statements.clear()
            self._lone_rows.clear()

    def parse(self, text: str) -> Statement:
        opening = opening_of(text) if text.startswith(("INSERT", "insert")) else ""
        lone_row = self._lone_rows.get(opening) if opening else None
        try:
            known = self._statements.get(text) if lone_row is None else lone_row.read(text)
            if known is not None:
                self.hits += 1
                return known
            hits = self.hits
            plan, literals = self._plan(text)
            statement = plan(literals)
        except UniformError as error:
            raise locate(error, text) from None
        if type(statement) is Insert:
            # Only for a plan that is used again, since this parses once more.
            if self.hits > hits and opening and opening not in self._lone_rows:
                if len(self._lone_rows) >= MAX_CACHED_PLANS:
                    self._lone_rows.clear()
                self._lone_rows[opening] = lone_row_for(opening)
        elif self.enabled and len(text) <= MAX_CACHED_SHAPE_CHARS:
            if len(self._statements) >= MAX_CACHED_PLANS:
                self._statements.clear()
            self._statements[text] = statement
        return statement

    def prepare(self, text: str) -> Prepared:
        try:
            return Prepared(*self._plan(text))
        except UniformError as error:
            raise locate(error, text) from None

    def _plan(self, text: str) -> tuple[Plan, list[str]]:
        if len(text) <= MAX_CACHED_SHAPE_CHARS:
            parts = _split_quickly(text)
            if plan := self._plans.get(tuple(parts[::2])):
                self.hits += 1
                return plan, parts[1::2]
        shape, literals = _lift_literals(text)
        plan = self._plans.get(shape)
        if plan is None and _HAS_DEFAULT(text):
            shape, literals = _lift_defaults(shape, literals)
            plan = self._plans.get(shape)
        if plan is None and (short := _without_later_rows(shape)):
            shape = short
            plan = self._plans.get(shape)
        if plan is not None:
            self.hits += 1
            return plan, literals
        self.misses += 1
        kept = literals[: len(shape) - 1]
        plan, parsed = make_plan("".join(map(str.__add__, shape, [*kept, ""])))
        if parsed != kept:
            # The parser has the last word on what is a literal: `null` can also be a name.
            return make_plan(text)
        if self.enabled and sum(map(len, shape)) <= MAX_CACHED_SHAPE_CHARS:
            if len(self._plans) >= MAX_CACHED_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[shape] = plan
        return plan, literals


def _lift_literals(text: str) -> tuple[Shape, list[str]]:
    parts = _split(text, MAX_VALUES + 1)
    literals = parts[2::3]
    if literals[-1]:
        raise UniformError(Code.TOO_LARGE, f"the statement has over {MAX_VALUES} values")
    while literals and not literals[-1]:
        literals.pop()
    return tuple(parts[1 : 3 * len(literals) + 2 : 3]), literals


def _lift_defaults(shape: Shape, literals: list[str]) -> tuple[Shape, list[str]]:
    """Takes each DEFAULT in an INSERT's rows for a literal, so that all the rows have one shape."""
    head = _UP_TO_ROWS(shape[0])
    if head is None:
        return shape, literals
    gaps: list[str] = []
    lifted: list[str] = []
    for at, gap in enumerate((shape[0][head.end() :], *shape[1:])):
        pieces = _split_at_defaults(gap)
        gaps += pieces
        lifted += [DEFAULT] * (len(pieces) - 1) + literals[at : at + 1]
    if len(lifted) > MAX_VALUES or not all(map(_is_punctuation, set(gaps))):
        return shape, literals
    bare = ["".join(gap.split()) for gap in {*gaps[1:-1]}]
    if gaps[0].strip() != "(" or not {*bare} <= {",", "),("} or gaps[-1].count(")") != 1:
        return shape, literals
    return (head[0] + gaps[0], *gaps[1:]), lifted


def _without_later_rows(shape: Shape) -> Shape | None:
    """The shape of a many-row INSERT cut to one row, whose plan serves any number of them."""
    start = next((at + 1 for at, gap in enumerate(shape) if _FIRST_ROW.search(gap)), None)
    if start is None:
        return None
    bare = {gap: "".join(gap.split()) for gap in set(shape[start:])}
    *separators, ending = map(bare.__getitem__, shape[start:]) if shape[start:] else ("",)
    if "),(" not in separators or ending not in (")", ");"):
        return None
    width = separators.index("),(") + 1
    one_row = [","] * (width - 1) + ["),("]
    if [*separators, "),("] != one_row * ((len(separators) + 1) // width):
        return None
    return (*shape[: start + width - 1], shape[-1])
