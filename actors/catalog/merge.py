"""The rule for a start and a reload: what was edited in the playbook takes effect, and every other
live change stays."""

from typing import Any

from uniform.actors.catalog.concealing import token_in
from uniform.actors.journal.changes import Defined
from uniform.actors.journal.definitions import block_of
from uniform.actors.journal.secret_store import are_comparable
from uniform.grammar.definitions import DROPPED, Key, Spec, is_same, schema_of
from uniform.grammar.options.base import options_of
from uniform.grammar.options.tables import DEAD_LETTER_OPTIONS
from uniform.grammar.values import Fields

_ABSENT = ()


def merged(key: Key, live: Spec | None, old: Spec | None, new: Spec | None) -> Spec | None:
    """What becomes of a definition, for which the playbook said `old` and now says `new`."""
    if new == DROPPED:
        return live if old == DROPPED else None
    old = None if old == DROPPED else old
    if new is None:
        return None if old else live
    if live is None:
        return None if old else new
    if old is None:
        # It was made live. The options that the playbook does not name stay as they are.
        old = Spec(new.type, {}) if live.type == new.type else live
    if live.type != old.type:
        return live if old.type == new.type else new
    options = options_of(schema_of(key, new))
    block = {n: v for n, v in _following(live.block, old.block, new.block).items() if n in options}
    for name in [name for name, option in options.items() if option.is_map]:
        maps: list[Any] = [each.block.get(name, {}) for each in (live, old, new)]
        if (entries := _following(*maps)) or name in block:
            block[name] = entries
    if len({bool(block.get(name)) for name in DEAD_LETTER_OPTIONS}) > 1:
        block = {name: value for name, value in block.items() if name not in DEAD_LETTER_OPTIONS}
        block |= {name: new.block[name] for name in DEAD_LETTER_OPTIONS if name in new.block}
    metadata = live.metadata if is_same(old.metadata, new.metadata) else new.metadata
    position = live.position if old.position == new.position else new.position
    return Spec(new.type, block, metadata, position)


def as_created(table: Defined, new: Spec) -> Spec:
    """What stands for `old` where no playbook is on record: the table's last CREATE."""
    values = table.declared.values()
    return Spec("", block_of(table.declared) | {name: values[name] for name in new.block})


def _following(live: Fields, old: Fields, new: Fields) -> Fields:
    result = dict(live)
    for name in old | new:
        ours, before, after = (each.get(name, _ABSENT) for each in (live, old, new))
        if is_same(before, after) or (_may_be_unedited(before, after) and ours != before):
            continue
        if name in new:
            result[name] = new[name]
        else:
            result.pop(name, None)
    return result


def _may_be_unedited(before: Any, after: Any) -> bool:
    """Of two secrets that cannot be compared. A password that was changed live must not return."""
    tokens = token_in(before), token_in(after)
    return all(tokens) and not are_comparable(*tokens)
