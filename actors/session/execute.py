"""Runs any statement in a session: on its table, on the catalog, or right here."""

from msgspec.structs import replace

from uniform.actors.messages.requests import BeginBackup, Import, ReadBackup
from uniform.actors.messages.results import Affected, Done, Result, Rows, Scalar, report
from uniform.actors.runtime.notes import Level
from uniform.actors.session import alerts, deferring, inspection, settings
from uniform.actors.session.backup import begin_backup
from uniform.actors.session.binding import bound
from uniform.actors.session.commit import apply_together, commit
from uniform.actors.session.declared_columns import number_past
from uniform.actors.session.explain import explain
from uniform.actors.session.groups import show_groups
from uniform.actors.session.information_schema import show_keys
from uniform.actors.session.moves import redrive
from uniform.actors.session.nodes import show_nodes
from uniform.actors.session.open_transaction import OpenTransaction
from uniform.actors.session.schema_queries import run_schema_query
from uniform.actors.session.session import Session
from uniform.actors.session.updates import update
from uniform.actors.shared.access import needs_the_leader
from uniform.grammar import statements as st
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.like import like_matcher
from uniform.grammar.options.servers import AdminOptions
from uniform.grammar.values import Fields, from_json, to_text
from uniform.grammar.version import VERSION

_NOT_ROLLED_BACK = (1196, "Some non-transactional changed tables couldn't be rolled back")


async def execute(session: Session, statement: st.Statement) -> Result:
    """Raises UniformError for a refusal."""
    statement = bound(session, statement)
    session.check(statement)
    if session.directory.refusal and needs_the_leader(statement):
        raise session.directory.refusal()
    if type(statement) is st.InsertComputed:
        evaluator = settings.evaluator_for(session)
        statement = bound(session, evaluator.rows_of(statement))
        await evaluator.sleep()
    if type(statement) is Import:
        await number_past(session, statement)
    if type(statement) is st.Redrive:
        return await redrive(session, statement)
    if type(statement) is st.Explain:
        return await explain(session, statement)
    if type(statement) is st.Update:
        return await update(session, statement)
    if isinstance(statement, st.TableStatement) and session.transaction is not None:
        return await deferring.run_in_transaction(session, statement)
    if type(statement) is st.InsertIgnore:
        session.warnings = ()
        return Affected(
            await apply_together(session, [deferring.write_for(session, statement)], [])
        )
    if isinstance(statement, st.TableStatement):
        return await session.run(statement)
    if statement != st.Show("WARNINGS"):
        session.warnings = ()
    session.context.log.note(Level.DEBUG, session.name, type(statement).__name__.upper())
    match statement:
        case st.Create(Kind.WORKER):
            return await session.mailbox.ask_catalog(_with_metadata(statement, session))
        case st.Adopt(st.Create(Kind.WORKER) as create):
            return await session.mailbox.ask_catalog(st.Adopt(_with_metadata(create, session)))
        case st.Create(Kind.USER) if not session.context.users.known:
            # Whoever turns login on is not locked out by it, in the middle of a script.
            await session.mailbox.ask_catalog(statement)
            session.grant = session.context.users.trusted
        case st.CatalogStatement():
            return await session.mailbox.ask_catalog(statement)
        case st.StepDown():
            if session.context.cluster is None:
                raise UniformError(Code.UNSUPPORTED, "this service is not in a cluster")
            session.context.cluster.step_down()
        case st.Reload(is_dry):
            if session.context.reload is None:
                raise UniformError(Code.UNSUPPORTED, "there is no playbook to reload from here")
            return await session.mailbox.task.until(session.context.reload(is_dry))
        case st.Show():
            return _like(await _show(session, statement), statement.pattern)
        case st.Evaluate(items, empty):
            evaluator = settings.evaluator_for(session)
            row = {label: evaluator.value_of(operand) for label, operand in items}
            await evaluator.sleep()
            return report([] if empty else [row], [label for label, _ in items])
        case st.SchemaQuery(text):
            return await run_schema_query(session, text)
        case st.InspectActor(actor):
            return await inspection.inspect_actor(session, actor)
        case st.TraceActor(actor, seconds):
            return await inspection.trace_actor(session, actor, seconds)
        case BeginBackup(tables):
            return await begin_backup(session, tables)
        case ReadBackup():
            return Rows(session.context.backups.read(session.mailbox.number))
        case st.Ping():
            await session.ping()
            return Scalar("ping", "PONG")
        case st.Version():
            return Scalar("version", f"Uniform {VERSION}")
        case st.WithMetadata(metadata, inner):
            lasting, session.metadata = session.metadata, metadata
            try:
                return await execute(session, inner)
            finally:
                session.metadata = lasting
        case st.SetMetadata(metadata):
            session.metadata = metadata
        case st.Set():
            was_off = not session.autocommit
            await settings.assign(session, statement)
            if was_off and session.autocommit:
                await commit(session)
        case st.Pause(seconds):
            await session.mailbox.sleep(seconds)
        case st.Quit():
            session.quit = True
        case st.Use(database):
            session.schema = database
        case st.Begin():
            await _begin(session)
        case st.Commit():
            await commit(session)
        case st.Savepoint(name) if session.transaction:
            session.warnings = ()
            session.transaction.set_savepoint(name)
        case st.ReleaseSavepoint(name) if session.transaction:
            session.warnings = ()
            session.transaction.release(name)
        case st.Rollback(savepoint):
            session.warnings = (_NOT_ROLLED_BACK,) if session.changed_rows else ()
            if savepoint is None:
                session.undo(session.end_transaction())
            elif session.transaction:
                session.undo(session.transaction.cut_after(savepoint))
    return Done()


async def records(session: Session, statement: st.Statement) -> list[alerts.Record]:
    """The rows of a SHOW. There are none if the user may not see them, if their table has just
    been dropped, or on a standby. They wait for no commit, so a stuck disk can be looked into."""
    calls = session.mailbox.calls
    record = calls.record
    try:
        found = await execute(session, statement)
        calls.record = record
    except UniformError as refusal:
        if refusal.code in (Code.DENIED, Code.NO_TABLE, Code.NOT_LEADER):
            return []
        raise
    return list(map(from_json, found.rows)) if isinstance(found, Rows) else []


async def _begin(session: Session) -> None:
    """As in MySQL, it commits any transaction that is open."""
    if isinstance(session.options, AdminOptions) or session.origin.get("Protocol") == "WORKER":
        cause = "a transaction needs a connection of its own: use the Redis or MySQL protocol"
        raise UniformError(Code.UNSUPPORTED, cause)
    await commit(session)
    session.transaction, session.in_transaction = OpenTransaction(), True


def _with_metadata(start: st.Create, session: Session) -> st.Create:
    return replace(start, spec=replace(start.spec, metadata=session.metadata))


async def _show(session: Session, show: st.Show) -> Result:
    match show.topic:
        case "VARIABLES":
            return _pairs(dict(sorted(settings.all_variables(session).items())))
        case "STATUS":
            return _pairs(session.context.status())
        case "NODES":
            return show_nodes(session.context.cluster)
        case "ALERTS":
            sources = [await records(session, st.Show(topic)) for topic in alerts.TOPICS]
            return alerts.as_rows(await alerts.present_alerts(session, *sources))
        case "GROUPS":
            return await show_groups(session)
        case "ACTORS":
            return inspection.show_actors(session.context.base)
        case "METADATA":
            return report([session.metadata] if session.metadata else [])
        case "DATABASES":
            return report([{"Database": session.schema}])
        case "WARNINGS":
            return report(
                [{"Level": "Warning", "Code": n, "Message": text} for n, text in session.warnings],
                columns=("Level", "Code", "Message"),
            )
        case "LANES" if show.table:
            return await session.run(st.ShowLanes(show.table))
        case "PARTITIONS" if show.table:
            return await session.run(st.ShowPartitions(show.table))
        case "KEYS" if show.table:
            return show_keys(session, show.table)
        case "COLUMNS" if show.table:
            return await session.run(st.Describe(show.table))
    shown = await session.mailbox.ask_catalog(show)
    if isinstance(shown, Rows) and not session.grant.is_admin:
        return Rows([row for row in shown.rows if session.grant.lists(show.topic, from_json(row))])
    return shown


def _pairs(values: Fields) -> Rows:
    return report([{"Variable_name": name, "Value": value} for name, value in values.items()])


def _like(shown: Result, pattern: str | None) -> Result:
    """LIKE tests the first column. An empty answer still has one, as clients require."""
    if not isinstance(shown, Rows):
        return shown
    rows = shown.rows
    if pattern is not None:
        matches = like_matcher(pattern.lower())
        rows = [
            row for row in rows if matches(to_text(next(iter(from_json(row).values()))).lower())
        ]
    columns = tuple(from_json(shown.rows[0])) if shown.rows else ("Name",)
    return Rows(rows, shown.columns or columns)
