"""Consumers repeat their conditions, so what has been worked out about those is kept."""

from typing import Final

from uniform.actors.store.indexes import Index
from uniform.actors.store.planner import Path, best_of, paths_for
from uniform.grammar import expressions as ex
from uniform.grammar.predicates import Predicate, compile_condition, reads_stamp

_MOST_KEPT: Final = 32
_MOST_TERMS: Final = 8
_LONGEST_TEXT: Final = 256


class _Known:
    def __init__(self, condition: ex.Condition, wall: int) -> None:
        self.condition = condition
        self.holds, self.reads_stamp = compile_condition(condition, wall), reads_stamp(condition)
        self.paths: list[Path] | None = None


class KnownConditions:
    """The plan cache gives the very same object for the same text, so they are known by that."""

    def __init__(self) -> None:
        self._by_id: dict[int, _Known] = {}

    def test_for(self, condition: ex.Condition, wall: int) -> tuple[Predicate, bool]:
        """Also whether that looks at a row's stamp."""
        known = self._find(condition) or _Known(condition, wall)
        return known.holds, known.reads_stamp

    def path_for(self, condition: ex.Condition, indexes: list[Index]) -> Path | None:
        """After any change to `indexes`, `forget` must come first."""
        known = self._find(condition)
        if known is None:
            return best_of(paths_for(condition, indexes))
        if known.paths is None:
            known.paths = paths_for(condition, indexes)
        return best_of(known.paths)

    def forget(self) -> None:
        self._by_id.clear()

    def _find(self, condition: ex.Condition) -> _Known | None:
        known = self._by_id.get(id(condition))
        if known is None and _is_worth_keeping(condition):
            if len(self._by_id) == _MOST_KEPT:
                self.forget()
            known = self._by_id[id(condition)] = _Known(condition, 0)
        return known


def _is_worth_keeping(condition: ex.Condition) -> bool:
    """It is small, and does not depend on the time."""
    terms = condition.terms if type(condition) is ex.And else (condition,)
    return len(terms) <= _MOST_TERMS and all([_is_plain_comparison(term) for term in terms])


def _is_plain_comparison(term: ex.Condition) -> bool:
    if type(term) is not ex.Compare or type(term.left) is not ex.Column:
        return False
    value = term.right.value if type(term.right) is ex.Constant else None
    return isinstance(value, int) or (isinstance(value, str) and len(value) <= _LONGEST_TEXT)
