"""SHOW PLAYBOOK: the statements that would set up another Uniform like this one."""

from collections.abc import Iterator, Mapping

from uniform.actors.catalog.definitions import Definition, Definitions
from uniform.actors.catalog.resolving import home_of
from uniform.grammar.definitions import VARIABLES, Kind
from uniform.grammar.options.spelling import spell, spell_block, spell_name
from uniform.grammar.options.tables import DEAD_LETTER_OPTIONS


def playbook_of(definitions: Definitions) -> Iterator[str]:
    """In an order that also works one by one over a connection, and lets clients in last."""
    by_kind = definitions.by_kind
    # Encryption comes before whatever is allowed only because its destination encrypts too.
    procs = sorted(
        in_running_order(definitions), key=lambda p: not p.spec.type.startswith("ENCRYPT_")
    )
    hiding = {proc.options.src for proc in procs if proc.spec.type == "ENCRYPT_ON_READ"}
    creates, alters = _tables(by_kind[Kind.TABLE], hiding)
    yield from creates
    yield from map(
        _spelt, sorted(by_kind[Kind.INDEX].values(), key=lambda each: each.options.table)
    )
    yield from map(_spelt, procs)
    yield from alters
    for name, default in VARIABLES.items():
        variable = by_kind[Kind.VARIABLE].get(name)
        if variable and (text := variable.options.value) != default:
            yield "SET {} '{}';".format(name.upper(), text.replace("\\", "\\\\").replace("'", "''"))
    yield from (_spelt(by_kind[Kind.USER][name]) for name in sorted(by_kind[Kind.USER]))
    for worker in by_kind[Kind.WORKER].values():
        metadata = worker.spec.metadata
        yield (f"/* METADATA {spell_block(metadata)}; */ " if metadata else "") + _spelt(worker)
    yield from map(_spelt, by_kind[Kind.SERVER].values())


def in_running_order(definitions: Definitions) -> list[Definition]:
    """The procs as they were created, but with each table's in the order in which they run."""
    procs = definitions.by_kind[Kind.PROC]
    homes = [home_of(each.proc) for each in procs.values() if each.proc]
    ordered = {home: iter(definitions.procs_of(home)) for home in set(homes)}
    return [procs[next(ordered[home]).name] for home in homes]


def _spelt(definition: Definition, without: tuple[str, ...] = ()) -> str:
    (kind, name), spec = definition.key, definition.spec
    opening = f"{'START' if kind is Kind.WORKER else 'CREATE'} {kind.upper()} {spec.type}".strip()
    given = {option: value for option, value in spec.block.items() if option not in without}
    return spell(opening, name, definition.options, given)


def _tables(tables: Mapping[str, Definition], hiding: set[str]) -> tuple[list[str], list[str]]:
    """The CREATEs, each after that of its dead-letter table; and ALTERs that name that table later,
    where such tables form a ring, or a table is `hiding` columns from its readers."""
    made, creates, alters = {""}, [], []
    for first in sorted(tables):
        trail: list[str] = []
        name = first
        while name not in made and name not in trail:
            trail.append(name)
            name = tables[name].options.dead_letter_table
        for name in reversed(trail):
            table = tables[name]
            options = table.options
            is_late = options.dead_letter_table not in made or (
                options.max_attempts and name in hiding
            )
            if is_late:
                block = spell_block(
                    {option: table.spec.block[option] for option in DEAD_LETTER_OPTIONS}
                )
                alters.append(f"ALTER TABLE {spell_name(name)} {block};")
            made.add(name)
            creates.append(_spelt(table, DEAD_LETTER_OPTIONS if is_late else ()))
    return creates, alters
