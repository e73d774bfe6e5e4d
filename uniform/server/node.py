"""A service that is one node of a cluster.

As a standby it has an instance with servers and users but no tables, while a thread replays the
log. When that thread wins the leadership, a new instance is built from what it has replayed, and
takes over the listening sockets. A leader that has lost throws its instance away, and is a standby
again.
"""

import gc
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from traceback import format_exc
from typing import Any

from twisted.internet.defer import Deferred, DeferredLock
from twisted.internet.task import LoopingCall, deferLater

from uniform.actors.background.etcd_compactor import EtcdCompactor
from uniform.actors.cluster.etcd import Etcd
from uniform.actors.cluster.etcd_log import EtcdLog
from uniform.actors.cluster.layout import NodeInfo, Owner
from uniform.actors.cluster.membership import Membership
from uniform.actors.cluster.roster import STANDBY, NodeStatus
from uniform.actors.cluster.secrets import ClusterSecrets
from uniform.actors.cluster.snapshots import SnapshotStore
from uniform.actors.cluster.standby import Term
from uniform.actors.journal.definitions import StoredDefinitions
from uniform.actors.messages.results import Result, report
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Level
from uniform.actors.session.session import Session
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.version import VERSION
from uniform.server import shared_playbook
from uniform.server.cluster_flags import ClusterSettings
from uniform.server.instance import Instance, Process
from uniform.server.playbooks import PlaybookError
from uniform.server.reloader import Reloader
from uniform.server.start_plan import Playbook

_SECONDS_BETWEEN_TICKS = 0.25
# How long a stop waits for the threads, once it has nothing more to commit.
_SECONDS_TO_LEAVE = 1.0
_MOST_LAG_MS = 1000


class Node:
    def __init__(
        self,
        process: Process,
        settings: ClusterSettings,
        playbook: Playbook,
        load: Callable[[], Deferred[Playbook]],
    ) -> None:
        self.name = settings.name
        self.failure: PlaybookError | None = None
        self._process, self._reactor, self._settings = process, process.reactor, settings
        self._playbook, self._load = playbook, load
        owner = Owner("", settings.timeout_ms, self._secrets().key_check)
        names = settings.name, settings.node
        self._member = Membership(settings.etcd, names, owner, self, self._reactor.callFromThread)
        self._member.advertised = settings.advertised
        # The cluster's definitions, once they are known; and the last playbook that was looked for.
        self._specs: StoredDefinitions | None = None
        self._sought = ""
        self._leadership: tuple[EtcdLog, EtcdCompactor] | None = None
        self._is_stepping_down = False
        self._lock, self._ticker = DeferredLock(), LoopingCall(self._tick)
        self._ticker.clock = self._reactor
        self._make_standby()
        where = (
            f"node {settings.node} of cluster {settings.name}, whose rows are journalled in etcd"
        )
        self.instance.note("uniform", f"Uniform {VERSION}; {where}")

    def begin(self) -> None:
        self._begin(self._stand_by(self.instance.console.session))
        if not self.failure:
            self._ticker.start(_SECONDS_BETWEEN_TICKS)
            self._member.start()

    async def stop(self) -> None:
        self._member.stopping.set()
        if self._leadership:
            await self._step_down(is_last=True)
        else:
            await self.instance.drain(is_last=True)
        patience = _SECONDS_TO_LEAVE
        while self._leadership or (patience > 0 and not self._member.has_stopped):
            await deferLater(self._reactor, 0.01)
            patience -= 0 if self._leadership else 0.01
        if self._ticker.running:
            self._ticker.stop()

    # For the database

    def own_status(self) -> NodeStatus:
        return self._member.own_status()

    def nodes(self) -> list[NodeStatus]:
        return self._member.nodes()

    def leader(self) -> NodeInfo | None:
        """This node is named only once it has its tables."""
        leader = self._member.leader()
        is_premature = leader and leader.id == self._member.describe().id and not self._leadership
        return None if is_premature else leader

    def step_down(self) -> None:
        if not any(each.role == STANDBY and each.lag_ms < _MOST_LAG_MS for each in self.nodes()):
            raise UniformError(Code.UNSUPPORTED, "no standby is ready to take over; see SHOW NODES")
        self._reactor.callLater(0, lambda: Deferred.fromCoroutine(self._step_down(is_last=False)))

    # For the membership

    def note_definitions(self, specs: StoredDefinitions) -> None:
        self._specs = specs
        if not (self._leadership or self._member.stopping.is_set()):
            self._follow_definitions()
            if (latest := "".join(specs.digests[-1:])) and latest != self._sought:
                self._sought = latest
                Deferred.fromCoroutine(self._look_for_playbook(specs))

    def promote(self, term: Term, log: EtcdLog) -> None:
        if self._member.stopping.is_set():
            log.close()
            return
        rows = term.replay.row_count
        self._retire(self.instance)
        instance = self._make_instance(
            term.clock, self._reload_on_leader, replay=term.replay, shared_log=log
        )
        store = SnapshotStore(
            Etcd(self._settings.etcd), self._member.keys, log.fence, lambda _: log.has_ended
        )
        self._leadership = log, EtcdCompactor(instance.context, log, store)
        self._member.room.measure = instance.context.stored_bytes
        self._begin(
            shared_playbook.take_over(self._playbook, instance.console, self.reloader.allow)
        )
        self.report(f"this node leads, in epoch {term.epoch}, with {rows} rows")

    def demote(self, reason: str) -> None:
        if self._leadership is None:
            return
        self.report(f"this node no longer leads: {reason}")
        self._leadership[1].close()
        self._leadership, self._is_stepping_down, self._member.room.measure = None, False, int
        self._specs = self.instance.context.specs.copy()
        self._retire(self.instance)
        if not self._member.stopping.is_set():
            self._make_standby()
            self._begin(self._stand_by(self.instance.console.session))

    def report(self, text: str) -> None:
        self.instance.note("cluster", text)

    def fail(self, cause: str) -> None:
        self.report(cause)
        if self._leadership and self._leadership[0].has_ended:
            self.demote("it has failed")
        self._process.shut_down(1)

    # Changing roles

    def _make_instance(self, clock: Clock, apply: Any, **source: Any) -> Instance:
        self.instance: Instance = Instance(self._process, clock, secrets=self._secrets(), **source)
        self.instance.context.cluster = self
        self.reloader = Reloader(self.instance.context, self._load, apply)
        return self.instance

    def _make_standby(self) -> None:
        context = self._make_instance(Clock(), self._reload_on_standby).context
        context.directory.refusal = self._refusal
        context.users.set_unknown(True)
        self.reloader.allow()

    def _begin(self, job: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await job
            except PlaybookError as failure:
                self.failure = failure
                self.fail(str(failure))
            except Exception:
                if not instance.context.journal.is_lost:
                    self.fail(format_exc())

        instance = self.instance
        instance.begin(guarded())
        self._tick()

    def _retire(self, instance: Instance) -> None:
        """What it has not committed is never answered, and its workers take no more rows."""

        def close(_: None) -> None:
            instance.close()
            # Its rows are in cycles, and a process that only stands by seldom collects those.
            if instance.context.journal.log:
                self._reactor.callLater(1, gc.collect)

        if not self._member.stopping.is_set():
            instance.hand_over_sockets()
        instance.drop_clients()
        workers = instance.stop_workers()
        instance.context.base.drain()
        instance.context.journal.lose()
        workers.addCallback(close)

    async def _step_down(self, is_last: bool) -> None:
        if self._leadership is None or self._is_stepping_down:
            return
        self._is_stepping_down, instance, (log, _) = True, self.instance, self._leadership
        if not is_last:
            instance.hand_over_sockets()
        await instance.drain(is_last)
        instance.context.journal.seal()
        log.close()

    def _tick(self) -> None:
        servers = sorted(self.instance.servers, key=lambda server: server.name, reverse=True)
        if not self._is_stepping_down:
            self._member.addresses = {each.kind: each.address for each in servers if each.is_open}
        if self._leadership:
            self._leadership[0].note_turn()
            self._member.room.held = self._member.room.measure()

    def _refusal(self) -> UniformError:
        cause = "this node is a standby, and there is no leader just now"
        if leader := self.leader():
            where = ", ".join(
                f"{kind} {address}" for kind, address in sorted(leader.addresses.items())
            )
            cause = f"this node is a standby; the leader is {leader.name} ({where})"
        return UniformError(Code.NOT_LEADER, cause)

    # The playbook

    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self._settings.name, self._settings.key)

    async def _stand_by(self, session: Session) -> None:
        specs = self._specs
        await shared_playbook.stand_by(self._playbook, specs or StoredDefinitions(), session)
        session.context.users.set_unknown(specs is None or specs.is_empty)

    def _follow_definitions(self) -> Deferred[None]:
        async def follow() -> None:
            if instance is self.instance:
                try:
                    await sessions.call(self._stand_by)
                except PlaybookError as failure:
                    if instance is self.instance:
                        self.fail(str(failure))
                await sessions.close()

        instance = self.instance
        sessions = SessionPool(instance.context, "standby", {})
        return self._lock.run(lambda: Deferred.fromCoroutine(follow()))

    async def _look_for_playbook(self, specs: StoredDefinitions) -> None:
        """The leader has applied another playbook, which this node's files may hold by now."""
        digest = partial(shared_playbook.digest_of, secrets=self._secrets())
        if digest(self._playbook) == specs.digests[-1]:
            return
        with suppress(PlaybookError):
            if digest(playbook := await self._load()) == specs.digests[-1] and not self._leadership:
                self._playbook = playbook
                await self._follow_definitions()
                return
        is_old = digest(self._playbook) in specs.digests
        outcome = (
            "an older one, and is not applied"
            if is_old
            else "new, and is applied if this node leads"
        )
        self.instance.context.log.note(Level.ERROR, "playbook", f"this node's is {outcome}")

    async def _reload_on_leader(self, playbook: Playbook, is_dry: bool, session: Session) -> Result:
        result = await shared_playbook.reload_on_leader(playbook, is_dry, session)
        self._playbook = self._playbook if is_dry else playbook
        return result

    async def _reload_on_standby(
        self, playbook: Playbook, is_dry: bool, session: Session
    ) -> Result:
        if is_dry:
            raise self._refusal()
        self._playbook = playbook
        await session.mailbox.task.until(self._follow_definitions())
        latest = self._specs.digests[-1:] if self._specs else []
        if latest != [shared_playbook.digest_of(playbook, self._secrets())]:
            cause = f"only this node's servers are reloaded, as {self._refusal().cause}"
            session.context.log.note(Level.ERROR, "playbook", cause)
            raise UniformError(Code.NOT_LEADER, cause)
        return report([], ("Action", "Kind", "Name", "Detail"))
