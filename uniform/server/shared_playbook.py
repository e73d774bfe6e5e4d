"""A node's playbook, beside the definitions that its cluster has.

Its servers and its ROLE are the node's own. The rest is applied once for the whole cluster: by a
reload on the leader, or when a node takes over whose playbook the cluster has never had. So a node
that still has an older playbook does not bring that back.
"""

from collections.abc import Callable
from hashlib import sha256

from uniform.actors.catalog.concealing import concealed
from uniform.actors.journal.changes import PlaybookApplied
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.journal.secret_store import SecretStore
from uniform.actors.messages.requests import Declare, ResumeExpiry
from uniform.actors.messages.results import Result
from uniform.actors.runtime.notes import Level
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.grammar.definitions import Edits, Key, Kind, Specs
from uniform.grammar.errors import UniformError
from uniform.grammar.values import to_json
from uniform.server.console import Console
from uniform.server.playbooks import PlaybookError
from uniform.server.reloader import apply_playbook
from uniform.server.start_plan import Playbook, plan_start

_DIGESTS_KEPT = 200


def digest_of(playbook: Playbook, secrets: SecretStore) -> str:
    """This also gives `secrets` the playbook's texts."""
    shared = sorted((key, spec) for key, spec in playbook.definitions.items() if not _is_own(key))
    stored = [(*key, spec and concealed(key, spec, secrets, is_live=False)) for key, spec in shared]
    return sha256(to_json(stored)).hexdigest()[:32]


async def take_over(playbook: Playbook, console: Console, when_defined: Callable[[], None]) -> None:
    """Starts what a new leader's journal defines. Raises PlaybookError if it cannot."""
    session = console.session
    context, specs = session.context, session.context.specs

    def note_first_start() -> None:
        _note_applied(playbook, context)
        when_defined()

    if specs.is_empty and not specs.digests:
        await console.play(playbook, plan_start(playbook, specs), note_first_start)
        return
    has_started = False
    if digest_of(playbook, context.secrets) not in specs.digests:
        try:
            await reload_on_leader(playbook, False, session)
            has_started = True
        except PlaybookError as failure:
            context.log.note(Level.CRIT, "playbook", f"its edits are not applied: {failure}")
    if not has_started:
        await _start_what_can_run(playbook, session)
    await session.mailbox.ask_catalog(ResumeExpiry())
    when_defined()


async def reload_on_leader(playbook: Playbook, is_dry: bool, session: Session) -> Result:
    result = await apply_playbook(playbook, is_dry, session)
    if not is_dry:
        _note_applied(playbook, session.context)
        session.depend_on_definitions()
    return result


async def stand_by(playbook: Playbook, of_cluster: StoredDefinitions, session: Session) -> None:
    """Gives a standby the cluster's users and settings, and its own servers with their live
    changes."""

    def needed(specs: Specs) -> Specs:
        return {
            key: spec
            for key, spec in specs.items()
            if key.kind is Kind.USER
            or (key.kind is Kind.VARIABLE and key.name != "log_dest")
            or (key.kind is Kind.SERVER and key in playbook.definitions)
        }

    specs = session.context.specs
    specs.live, specs.playbook = needed(of_cluster.live), needed(of_cluster.playbook)
    digest_of(playbook, session.context.secrets)
    await _start_what_can_run(playbook, session)


async def _start_what_can_run(playbook: Playbook, session: Session) -> None:
    """A server or a worker that this node cannot run must not keep the others from running."""
    context, idle = session.context, frozenset[Key]()
    own: Edits = {
        key: spec for key, spec in playbook.edits_of(context.specs).items() if _is_own(key)
    }
    while True:
        try:
            await session.mailbox.ask_catalog(
                Declare(own, is_whole=True, is_reload=True, idle=idle)
            )
            return
        except UniformError as refusal:
            kind, name = refusal.definition or ("", "")
            if kind not in (Kind.SERVER, Kind.WORKER) or (kind, name) in idle:
                raise playbook.blame(refusal) from None
            idle |= {key := Key(Kind(kind), name)}
            context.log.note(Level.CRIT, str(key), f"it is not started here: {refusal.cause}")


def _note_applied(playbook: Playbook, context: Context) -> None:
    digest, specs = digest_of(playbook, context.secrets), context.specs
    if specs.digests[-1:] != [digest]:
        earlier = [each for each in specs.digests if each != digest]
        specs.apply(change := PlaybookApplied([*earlier, digest][-_DIGESTS_KEPT:]))
        context.directory.record = context.journal.append(0, [change])


def _is_own(key: Key) -> bool:
    return key.kind is Kind.SERVER or key == (Kind.VARIABLE, "role")
