"""The definitions that the journal has."""

from collections.abc import Iterator
from itertools import chain

from uniform.actors.journal.changes import Change, Defined, PlaybookApplied, Specified, Ticked
from uniform.grammar.definitions import DROPPED, Key, Kind, Spec, Specs, is_same
from uniform.grammar.options.base import Options, options_of
from uniform.grammar.values import Fields, from_json, to_json

_CHANGE_BYTES = 64


class StoredDefinitions:
    def __init__(self) -> None:
        self.live: Specs = {}
        # What the playbook said when it was last applied.
        self.playbook: Specs = {}
        # How many bytes they come to in a snapshot.
        self.weight = 0
        self.digests: list[str] = []
        # By the name of a CRON worker.
        self.ticks: dict[str, Ticked] = {}
        # It rises with each change.
        self.version = 0

    @property
    def is_empty(self) -> bool:
        return not (self.live or self.playbook)

    def has_had(self, key: Key) -> bool:
        """Whether it is there, or would be but for a live DROP."""
        return key in self.live or self.playbook.get(key, DROPPED) != DROPPED

    def copy(self) -> "StoredDefinitions":
        twin = StoredDefinitions()
        twin.live, twin.playbook, twin.weight = self.live.copy(), self.playbook.copy(), self.weight
        twin.digests, twin.ticks = self.digests, self.ticks.copy()
        return twin

    def put(self, is_of_playbook: bool, key: Key, spec: Spec | None) -> Specified | None:
        """The change to journal, if it is one."""
        specs = self.playbook if is_of_playbook else self.live
        if is_same(old := specs.get(key), spec):
            return None
        self.version += 1
        self.weight += _weight_of(key, spec) - _weight_of(key, old)
        if spec is None:
            del specs[key]
            if key.kind is Kind.WORKER and not is_of_playbook:
                self.ticks.pop(key.name, None)
        else:
            specs[key] = spec
        return _change_for(is_of_playbook, key, spec)

    def apply(self, change: Specified | PlaybookApplied | Ticked) -> None:
        if isinstance(change, Ticked):
            if Key(Kind.WORKER, change.worker) in self.live:
                self.ticks[change.worker] = change
            return
        if isinstance(change, PlaybookApplied):
            self.digests, self.version = change.digests, self.version + 1
            return
        spec = Spec(**from_json(change.spec)) if change.spec else None
        self.put(change.is_of_playbook, Key(change.kind, change.name), spec)

    def complete_with(self, table: Defined) -> None:
        """Format 1 has only the options of tables and indexes, and so has a repaired folder."""
        spec = Spec("", block_of(table.options), is_made_by_sqs=table.is_made_by_sqs)
        found = {Key(Kind.INDEX, n): Spec("", block_of(each)) for n, each in table.indexes.items()}
        for key, each in {Key(Kind.TABLE, table.name): spec, **found}.items():
            self.put(False, key, self.live.get(key, each))

    def as_changes(self) -> Iterator[list[Change]]:
        """As they are at the call, so another thread can write them out."""
        layers = (False, self.live.copy()), (True, self.playbook.copy())
        specified = (
            _change_for(is_of_playbook, key, spec)
            for is_of_playbook, specs in layers
            for key, spec in specs.items()
        )
        applied = [PlaybookApplied(self.digests)] if self.digests else []
        return ([change] for change in chain[Change](specified, applied, [*self.ticks.values()]))


def block_of(options: Options) -> Fields:
    """Those that differ from their defaults. For options among which there is no secret."""
    known = options_of(type(options))
    return {name: value for name, value in options.values().items() if value != known[name].default}


def _change_for(is_of_playbook: bool, key: Key, spec: Spec | None) -> Specified:
    return Specified(is_of_playbook, key.kind, key.name, to_json(spec) if spec else b"")


def _weight_of(key: Key, spec: Spec | None) -> int:
    return _CHANGE_BYTES + len(key.name) + len(to_json(spec)) if spec else 0
