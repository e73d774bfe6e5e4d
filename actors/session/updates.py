"""UPDATE passes no proc, so the table is told which columns it must leave alone."""

from uniform.actors.messages.requests import Edit
from uniform.actors.messages.results import Affected
from uniform.actors.session.declared_columns import conformed_update
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.procs import Transforming


async def update(session: Session, statement: st.Update) -> Affected:
    if statement.sleep_ms:
        await session.mailbox.sleep(statement.sleep_ms / 1000)
    session.warnings = ()
    session.depend_on_definitions()
    route = session.directory.route(statement.table)
    if route.is_buffer:
        raise UniformError(Code.UNSUPPORTED, "the rows in a buffer cannot be updated")
    statement = conformed_update(session, statement)
    transformed: dict[str, dict[str, list[str]]] = {}
    for table, each in session.directory.routes.items():
        for proc in each.procs:
            if isinstance(proc.options, Transforming):
                transformed.setdefault(table, {})[proc.name] = proc.options.columns()
    edited = await session.ask(route.reads, Edit(statement.table, statement, transformed))
    session.changed_rows |= edited.count > 0 and (session.in_transaction or not session.autocommit)
    return edited
