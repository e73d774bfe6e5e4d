"""A table's last refusal of a push, for as long as the same push would be refused again."""

from uniform.actors.shared.logger import unquoted
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import FAILURE_ALERT_MS


class LastRefusal:
    def __init__(self) -> None:
        self._cause, self._lacked_room = "", False
        self._time = self._inserted = self._held = 0

    def note(self, refusal: UniformError, inserted: int, held: int, now: int) -> None:
        # A unique index is there to refuse. Memory and disk have alerts of their own.
        if refusal.code is not Code.DUPLICATE_KEY and refusal.code is not Code.NO_ROOM:
            self._cause, self._lacked_room = unquoted(refusal), refusal.code is Code.TABLE_FULL
            self._time, self._inserted, self._held = now, inserted, held

    def forget(self) -> None:
        self._cause = ""

    def standing(self, inserted: int, held: int, now: int) -> str:
        """Its cause, unless a row has come since, or room has been made, or it was long ago."""
        is_past = inserted != self._inserted or now > self._time + FAILURE_ALERT_MS
        return "" if is_past or (self._lacked_room and held < self._held) else self._cause
