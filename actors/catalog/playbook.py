"""SHOW PLAYBOOK: the statements that would set up another Uniform like this one."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from uniform.actors.catalog.workers import WorkerEntry
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context
from uniform.actors.shared.queue import Queue
from uniform.grammar.options.procs import ProcSpec
from uniform.grammar.options.servers import ServerOptions
from uniform.grammar.options.spelling import spell, spell_block, spell_name


def playbook_of(
    context: Context,
    procs: Iterable[ProcSpec],
    workers: Mapping[str, WorkerEntry],
    servers: Iterable[tuple[str, str, ServerOptions]],
) -> Iterator[str]:
    """In an order that also works one by one over a connection, and lets clients in last."""
    queues = context.directory.queues
    # Encryption comes before whatever is allowed only because its destination encrypts too.
    procs = sorted(procs, key=lambda proc: not proc.kind.startswith("ENCRYPT_"))
    hiding = {proc.options.src for proc in procs if proc.kind == "ENCRYPT_ON_READ"}
    creates, alters = _tables(queues, hiding)
    yield from creates
    for queue in sorted(queues.values(), key=lambda queue: queue.name):
        for name, index in queue.definition.indexes.items():
            yield spell("CREATE INDEX", name, index)
    for proc in procs:
        yield spell(f"CREATE PROC {proc.kind}", proc.name, proc.options)
    yield from alters
    yield from _variables(context)
    for name, user in sorted(context.users.known.items()):
        yield spell("CREATE USER", name, user.options)
    for name, entry in workers.items():
        start = entry.start
        metadata = f"/* METADATA {spell_block(start.metadata)}; */ " if start.metadata else ""
        yield metadata + spell(f"START WORKER {start.kind}", name, start.options)
    for name, protocol, options in servers:
        yield spell(f"CREATE SERVER {protocol}", name, options)


def _tables(queues: Mapping[str, Queue], hiding: set[str]) -> tuple[list[str], list[str]]:
    """The CREATEs, each after that of its dead-letter table; and ALTERs that name that table later,
    where such tables form a ring, or a table is `hiding` columns from its readers."""
    made, creates, alters = {""}, [], []
    for first in sorted(queues):
        trail: list[str] = []
        name = first
        while name not in made and name not in trail:
            trail.append(name)
            name = queues[name].options.dead_letter_table
        for name in reversed(trail):
            options = queues[name].options
            if options.dead_letter_table not in made or (options.max_attempts and name in hiding):
                limit = {"MaxAttempts": options.max_attempts}
                block = spell_block(limit | {"DeadLetterTable": options.dead_letter_table})
                alters.append(f"ALTER TABLE {spell_name(name)} {block};")
                options = replace(options, max_attempts=0, dead_letter_table="")
            made.add(name)
            creates.append(spell("CREATE TABLE", name, options))
    return creates, alters


def _variables(context: Context) -> Iterator[str]:
    log = context.log
    changed = {
        "LOG_LEVEL": "" if log.level is Level.INFO else log.level.name.lower(),
        "LOG_DEST": log.table,
        "ROLE": log.role,
        "SELECT_CACHE": "" if context.plans.enabled else "off",
    }
    for name, text in changed.items():
        if text:
            yield "SET {} '{}';".format(name, text.replace("\\", "\\\\").replace("'", "''"))
