"""What has become of a table's rows since the start."""

from uniform.actors.messages.requests import Fate
from uniform.grammar.values import Fields


class Counters:
    def __init__(self) -> None:
        self.inserted = self.refused = self.deduplicated = 0
        self.popped = self.acked = self.deleted = self.expired = 0
        self.dead_lettered = self.redriven = self.late_replies = 0

    def count(self, fate: Fate) -> None:
        self.popped += fate is Fate.POPPED
        self.acked += fate is Fate.ACKED
        self.redriven += fate is Fate.REDRIVEN
        self.dead_lettered += fate is Fate.DEAD_LETTERED

    def shown(self) -> Fields:
        return {
            "Inserted": self.inserted,
            "Popped": self.popped,
            "Acked": self.acked,
            "Deleted": self.deleted,
            "Expired": self.expired,
            "DeadLettered": self.dead_lettered,
            "Redriven": self.redriven,
            "LateReplies": self.late_replies,
            "Refused": self.refused,
            "Deduplicated": self.deduplicated,
        }
