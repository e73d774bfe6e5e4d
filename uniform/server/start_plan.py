"""What a start does with a playbook's steps, given what the journal has.

The definitions are applied together, before anything else, as in a reload. The exceptions stay in
their places among the other statements: all of them at a first start; those that the playbook drops
again; and new procs, workers, servers and unique indexes, which must not meet the rows of an
earlier statement.
"""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.messages.requests import Declare, ResumeExpiry
from uniform.grammar import statements as st
from uniform.grammar.definitions import DROPPED, Edits, Key, Kind, Spec
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.parsing.scripts import Passage
from uniform.server.playbooks import PlaybookError, Step, refusal_of_empty

# No definition need wait for these.
_OF_THE_SESSION = (st.Set, st.SetMetadata, st.Use, st.Begin, st.Commit, st.Nothing)
_NOWHERE = Passage("", "", 0, 0)


class Playbook:
    """One that has passed its dry run."""

    def __init__(self, steps: list[Step], empty_files: list[Path]) -> None:
        self.steps, self._empty_files = steps, empty_files
        self.definitions: Edits = {}
        self._passages: dict[tuple[str, str], list[Passage]] = {}
        for step in steps:
            self.definitions |= step.edits or {}
            for key in step.edits or ():
                self._passages.setdefault(key, []).append(step.passage)

    def edits_of(self, stored: StoredDefinitions) -> Edits:
        """Its definitions, and the removal of those that it had when it was last applied."""
        return self.definitions | {
            key: None for key in stored.playbook if key not in self.definitions
        }

    def check_removals(self, stored: StoredDefinitions) -> None:
        """Raises PlaybookError if an empty file may be why definitions would be removed."""
        if self._empty_files and stored.playbook.keys() - self.definitions.keys():
            raise refusal_of_empty(*self._empty_files)

    def blame(self, refusal: UniformError, passage: Passage = _NOWHERE) -> PlaybookError:
        if refusal.definition and passage is _NOWHERE:
            if not (passages := self._passages.get(refusal.definition)):
                kind, name = refusal.definition
                return PlaybookError(
                    f"{kind} {name}, which is not in the playbook: {refusal.cause}"
                )
            naming = [each for each in passages if (refusal.about or "") in each.text]
            passage = (naming or passages)[-1]
        return PlaybookError(refusal.cause if passage is _NOWHERE else passage.blame(refusal))


def plan_start(playbook: Playbook, stored: StoredDefinitions) -> list[Step]:
    playbook.check_removals(stored)
    opening, in_place = playbook.edits_of(stored), _kept_in_place(playbook, stored)
    for key in [key for key, spec in opening.items() if key in in_place or _drops_table(key, spec)]:
        # If a crash has left one that the playbook drops again, it goes; but rows only by a DROP.
        if opening[key] != DROPPED or key.kind is Kind.TABLE:
            del opening[key]
    plan = [Step(_NOWHERE, Declare(opening, is_whole=True, is_reported=not stored.is_empty))]
    has_begun = False
    for step in _data_and_edits(playbook, stored, in_place):
        if isinstance(step.statement, Declare) and not has_begun:
            opening |= step.statement.edits
        else:
            plan.append(step)
            has_begun |= not isinstance(st.without_metadata(step.statement), _OF_THE_SESSION)
    # Or a dead letter could reach its table just before a DROP of that empties it.
    awake = takewhile(lambda step: not isinstance(step.statement, st.Pause), plan)
    drops = [at for at, step in enumerate(awake) if step.edits is not None]
    plan.insert(max([0, *drops]) + 1, Step(_NOWHERE, ResumeExpiry()))
    return plan


def _kept_in_place(playbook: Playbook, stored: StoredDefinitions) -> set[Key]:
    if stored.is_empty:
        return set(playbook.definitions)
    made = {
        key
        for step in playbook.steps
        for key, spec in (step.edits or {}).items()
        if spec != DROPPED
    }
    return {
        key
        for key in made
        if playbook.definitions[key] == DROPPED
        or (
            key.kind in (Kind.PROC, Kind.WORKER, Kind.SERVER)
            and key not in stored.live
            and key not in stored.playbook
        )
        or _is_new_unique_index(key, playbook.definitions[key], stored)
    }


def _is_new_unique_index(key: Key, spec: Spec | None, stored: StoredDefinitions) -> bool:
    if not (key.kind is Kind.INDEX and spec and spec.block.get("Unique")):
        return False
    if (live := stored.live.get(key)) is None:
        return not stored.has_had(key)
    # One that moves cannot wait, as it would go with the table that it leaves.
    stays = live.block["Table"] == spec.block["Table"]
    return stays and spec not in (live, stored.playbook.get(key))


def _data_and_edits(
    playbook: Playbook, stored: StoredDefinitions, in_place: set[Key]
) -> Iterator[Step]:
    """Seeds go in once, and again after the playbook has emptied their table."""
    tables = (key for key in stored.live | stored.playbook if key.kind is Kind.TABLE)
    seeded = {key.name for key in tables if stored.has_had(key)}
    for step in playbook.steps:
        statement = st.without_metadata(step.statement)
        if isinstance(statement, st.Drop) and statement.kind is Kind.TABLE:
            seeded.discard(statement.name)
            yield from (
                replace(step, statement=each) for each in _for_drop(statement, playbook, in_place)
            )
        elif isinstance(statement, (st.Truncate, st.Delete)) and _takes_all(statement):
            seeded.discard(statement.table)
        if edits := {key: spec for key, spec in (step.edits or {}).items() if key in in_place}:
            yield Step(step.passage, Declare(edits))
        elif step.edits is None and not (
            isinstance(statement, st.Insert) and statement.table in seeded
        ):
            yield step


def _for_drop(drop: st.Drop, playbook: Playbook, in_place: set[Key]) -> list[st.Statement]:
    """A table that the playbook makes again is there already, with its procs. It is emptied."""
    table = playbook.definitions[drop.key]
    if table is None or table == DROPPED or drop.key in in_place:
        return [st.Drop(Kind.TABLE, drop.name, if_present=True)]
    return [st.Truncate(drop.name), st.Truncate(buffer_of(drop.name))]


def _drops_table(key: Key, spec: object) -> bool:
    return key.kind is Kind.TABLE and spec == DROPPED


def _takes_all(statement: st.Truncate | st.Delete) -> bool:
    if isinstance(statement, st.Truncate):
        return True
    return statement.where is None and statement.limit is None and not statement.offset
