"""Says what a reload changes, and where the service then still differs from its playbook."""

from collections.abc import Iterator, Mapping

from uniform.actors.catalog.definitions import Draft
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.grammar.definitions import (
    DROPPED,
    VARIABLES,
    Difference,
    Key,
    Kind,
    Spec,
    is_same,
    schema_of,
)
from uniform.grammar.errors import brief
from uniform.grammar.options.base import options_of
from uniform.grammar.values import to_json


def changes_in(draft: Draft, stored: StoredDefinitions) -> Iterator[Difference]:
    """Before the draft is applied."""
    for key, new in draft.changes.items():
        before, old = stored.live.get(key), draft.before.get(key)
        if before is None or new is None:
            yield Difference("create" if new else "drop", *key)
            continue
        details = _details(key, before, new.spec, "{} -> {}")
        if old and not details:
            values = old.options.values().items()
            details = [f"{n} is read anew" for n, was in values if new.options.values()[n] != was]
        if details:
            yield Difference("alter", *key, "; ".join(details))


def live_changes(
    draft: Draft, stored: StoredDefinitions, kept: Mapping[Key, str]
) -> Iterator[Difference]:
    """Those that outlast the draft. A table that a client made is data, and so is none."""
    live = stored.live | {key: new and new.spec for key, new in draft.changes.items()}
    playbook = stored.playbook | draft.playbook_edits
    for key in playbook | live:
        ours, theirs = live.get(key), playbook.get(key)
        theirs = None if theirs == DROPPED else theirs
        if key.kind is Kind.VARIABLE:
            default = Spec("", {"Value": VARIABLES[key.name]})
            ours, theirs = ours or default, theirs or default
        if ours and theirs:
            details = _details(key, ours, theirs, "{}, where the playbook has {}")
        elif theirs:
            details = ["it is in the playbook, but was dropped live"]
        elif ours and not (ours.is_made_by_sqs or ours.is_on_demand):
            details = [f"it is not in the playbook{f', but {kept[key]}' if key in kept else ''}"]
        else:
            continue
        if details:
            yield Difference("keep", *key, "; ".join(details))


def differing_options(key: Key, one: Spec, other: Spec) -> list[str]:
    """Of two specs of one type."""
    return [
        name
        for name, option in options_of(schema_of(key, one)).items()
        if not is_same(one.block.get(name, option.default), other.block.get(name, option.default))
    ]


def _details(key: Key, one: Spec, other: Spec, form: str) -> list[str]:
    if one.type != other.type:
        return [form.format(one.type, other.type)]
    options, details = options_of(schema_of(key, one)), []
    for name in differing_options(key, one, other):
        values = (to_json(each.block.get(name, options[name].default)) for each in (one, other))
        shown = (
            "differs"
            if options[name].is_hidden
            else form.format(*(brief(v.decode()) for v in values))
        )
        details.append(f"{name} {shown}")
    if not is_same(one.metadata, other.metadata):
        details.append("its metadata differs")
    if one.position != other.position:
        details.append("its place among its table's procs differs")
    return details
