"""Brings faults on a cluster under traffic, one at a time, and writes down the history.

The seed decides the faults, their victims and lengths, and the clients' choices; not the timing.
"""

import json
import random
import signal
import time
from argparse import ArgumentParser
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Thread
from traceback import format_exc

from msgspec import msgpack

from tests.cluster.faults.checker import FIFO, LEASED, MIRRORED, PLAIN, SHIPPED, two_leaders
from tests.cluster.faults.clients import Refusal, Resp, Traffic
from tests.cluster.faults.history import ANSWERED, Call, Fault, History
from tests.cluster.faults.hosts import BALLAST, TABLES, Hosts

_PATIENCE_SECONDS = 60
_BLOWS = ("kill", "pause", "partition")
# A short run has just these.
_FIRST = (
    "kill the leader during a snapshot",
    "pause a node during its promotion",
    "partition the leader and etcd's leader",
    "skew the standbys ahead",
)


class Scenario:
    def __init__(self, folder, seed, flags):
        self.history, self._dice = History(), random.Random(seed)
        self._hosts = Hosts(folder, flags)
        self._traffic = Traffic(self._hosts.nodes, self.history, seed)
        self._late_clients = []
        targets = {
            "the leader": self._hit_leader,
            "a standby": self._hit_standby,
            "a member": self._hit_member,
            "etcd's leader": self._hit_etcd_leader,
            "the leader and etcd's leader": self._hit_both_leaders,
            "a quorum": self._hit_quorum,
            "the leader during a snapshot": self._hit_snapshot,
            "a node during its promotion": self._hit_promotion,
        }
        self._kinds = {
            **{f"{b} {name}": partial(hit, b) for name, hit in targets.items() for b in _BLOWS},
            "pause the leader for about the timeout": self._stall_leader,
            "drop etcd's replies to the leader": self._drop_replies,
            "kill every node": partial(self._strike, "kill", *self._hosts.nodes),
            "kill every node and member": partial(self._strike, "kill", *self._hosts.all),
            "stop the leader": self._stop_leader,
            "step down": self._step_down,
            "skew the standbys ahead": partial(self._skew, 60),
            "skew the standbys behind": partial(self._skew, -60),
        }

    def kinds(self):
        """Each comes once before any comes again."""
        first = list(_FIRST)
        while True:
            rest = [kind for kind in self._kinds if kind not in first]
            yield from first + self._dice.sample(rest, len(rest))
            first = []

    def run(self, kinds):
        """It ends early once there are two leaders, as they may never settle."""
        self._hosts.heal()
        self._settle()
        with closing(Resp(self._leader, self.history.calls)) as client:
            # So that a snapshot has many pieces, and a promotion takes a while.
            for _ in range(2):
                numbers = [*islice(self._traffic.numbers, 5000)]
                client.push(BALLAST, numbers, text=self._dice.randbytes(20).hex())
        self._traffic.start()
        self._settle()
        for kind in kinds:
            self._linger(0.3, 1)
            self._fault = fault = Fault(kind, time.monotonic())
            self.history.faults.append(fault)
            self._kinds[kind]()
            self._hosts.heal()
            fault.healed = time.monotonic()
            while self._late_clients:
                self._late_clients.pop().join()
            if any(two_leaders(self.history.calls)):
                break
            self._settle()
            self._await_push(fault.healed)
            fault.settled = time.monotonic()
            print(time.strftime("%T"), kind, f"{fault.settled - fault.start:.1f} s", flush=True)
        self._until("an answer to each kind of client", self._has_served_all)
        self._traffic.stop()
        self._empty_tables()
        self.history.mishaps += self._hosts.crashes()

    # Faults. Each is healed once its function returns.

    def _hit_leader(self, blow):
        with self._deposing(self._leader):
            self._strike(blow, self._leader)

    def _hit_standby(self, blow):
        """Until there is a new snapshot, and often until the log is trimmed past it."""
        member = self._etcd_leader()
        self._strike(blow, self._dice.choice(self._standbys))
        before = member.revision("manifest")
        with self._churning():
            self._until("a snapshot", lambda: member.revision("manifest") > before)
        self._linger(1, 5)

    def _hit_member(self, blow):
        leader = self._etcd_leader()
        self._strike(blow, self._dice.choice([m for m in self._hosts.members if m is not leader]))
        self._await_push(time.monotonic())
        self._linger(1, 3)

    def _hit_etcd_leader(self, blow):
        self._strike(blow, self._etcd_leader())
        self._await_push(time.monotonic())
        self._linger(0, 1)

    def _hit_both_leaders(self, blow):
        """In a partition these two still reach each other."""
        with self._deposing(self._leader):
            self._strike(blow, self._leader, self._etcd_leader())

    def _hit_quorum(self, blow):
        """At times for so long that the leader gives up."""
        for member in self._dice.sample(self._hosts.members, 2):
            self._strike(blow, member)
        time.sleep(self._dice.choice([1, 3, 13]))

    def _hit_snapshot(self, blow):
        member, leader = self._etcd_leader(), self._leader
        with self._deposing(leader):
            with self._churning(), member.watch("snapshots/", _PATIENCE_SECONDS) as puts:
                snapshot = next(puts)[0].split("/")[1]
                leader.pause()
            self._strike_paused(blow, leader)
            # Until its first snapshot is adopted, a cluster has no manifest.
            adopted = member.value("manifest")
            is_own = f"leads, in epoch {int(snapshot.split('-')[0])}," in leader.log
            self._fault.is_on_time = is_own and adopted.get("snapshot") != snapshot

    def _hit_promotion(self, blow):
        """Between the claim in etcd and the moment that the node has its tables."""
        old, nodes = self._leader, {node.name: node for node in self._hosts.nodes}
        with (member := self._etcd_leader()).watch("pulse", _PATIENCE_SECONDS) as puts:
            old.kill()
            pulses = ((nodes[json.loads(pulse)["node"]["name"]], at) for _, at, pulse in puts)
            heir, epoch = next(pulse for pulse in pulses if pulse[0] is not old)
            heir.pause()
        is_claim = member.revision("owner") == epoch
        self._fault.is_on_time = is_claim and f"leads, in epoch {epoch}," not in heir.log
        self._strike_paused(blow, heir)
        self._await_push(time.monotonic(), but=heir)

    def _stall_leader(self):
        self._leader.pause()
        self._linger(0.7, 1.3)

    def _drop_replies(self):
        with self._deposing(self._leader):
            self._hosts.network.drop(self._hosts.members, [self._leader])

    def _stop_leader(self):
        self._leader.kill(signal.SIGTERM)
        self._await_push(time.monotonic())

    def _step_down(self):
        def has_stepped_down():
            with closing(Resp(self._leader, [])) as client:
                return client.call("step down", "", [], "/**/", "STEP DOWN")[0].outcome == ANSWERED

        self._until("STEP DOWN", lambda: self._is_settled() and has_stepped_down())
        self._await_push(time.monotonic(), but=self._leader)

    def _skew(self, seconds):
        """The next leader's wall clock is a minute from the last one's, while rows are leased."""
        for node in (standbys := self._standbys):
            node.clock.step(seconds)
        self._linger(0.5, 1)
        self._await_push(time.monotonic())
        self._hit_leader("kill")
        for node in standbys:
            node.clock.step(-seconds)
        # A node that starts before this step is in the log would take it for time that has passed.
        self._await_push(time.monotonic())

    # Their parts

    def _strike(self, blow, *victims):
        if blow == "partition":
            self._hosts.network.partition(victims, [h for h in self._hosts.all if h not in victims])
        else:
            for victim in victims:
                getattr(victim, blow)()

    def _strike_paused(self, blow, victim):
        """A pause is quick enough to catch a moment, and holds it for any other blow."""
        self._strike(blow, victim)
        if blow == "partition":
            victim.run()

    @contextmanager
    def _deposing(self, old):
        """Once another node has answered, the old leader is asked on connections that it had."""
        clients = [Resp(old, self.history.calls) for _ in range(3)]
        for client in clients:
            client.connect()
        yield
        self._await_push(time.monotonic(), but=old)
        push = partial(Resp.push, table=PLAIN, numbers=[next(self._traffic.numbers)])
        for client, request in zip(clients, (Resp.count, Resp.pop, push)):
            self._late_clients.append(Thread(target=request, args=[client], daemon=True))
            self._late_clients[-1].start()
        self._linger(0.2, 1)

    @contextmanager
    def _churning(self):
        self._traffic.is_churning = True
        yield
        self._traffic.is_churning = False

    def _linger(self, least, most):
        time.sleep(self._dice.uniform(least, most))

    # Waiting

    def _until(self, what, check):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (value := check()):
            assert time.monotonic() < deadline, f"{what} never came"
            assert not (crashes := [*self._hosts.crashes()]), crashes
            time.sleep(0.1)
        return value

    def _await_push(self, since, but=None):
        def is_acknowledged(call):
            is_elsewhere = but is None or call.node != but.name
            is_push = call.kind == "push" and call.epoch and call.outcome == ANSWERED
            return is_push and call.start > since and is_elsewhere

        calls = self.history.calls
        self._until("an acknowledgement", lambda: any(map(is_acknowledged, calls[-2000:])))

    def _has_served_all(self):
        served = {(c.kind, c.table) for c in self.history.calls if c.outcome == ANSWERED and c.rows}
        pushes = {("push", table) for table in (MIRRORED, SHIPPED)}
        return served >= {*pushes, ("pop", PLAIN), ("ack", LEASED), ("ack", FIFO)}

    def _etcd_leader(self):
        return self._until("a leader of etcd", self._hosts.etcd_leader)

    def _ask(self, node, statement):
        with closing(Resp(node, [])) as client, suppress(OSError, Refusal):
            return client.rows_of(statement) if client.connect() else []
        return []

    def _is_settled(self):
        """This also notes who leads, which is the latest if several do."""
        nodes = self._hosts.nodes
        own = {n: row for n in nodes for row in self._ask(n, "SHOW NODES") if row["Self"]}
        if leaders := [node for node in own if own[node]["Role"] == "leader"]:
            self._leader = max(leaders, key=lambda node: own[node]["Epoch"])
        self._standbys = [node for node in own if own[node]["Role"] == "standby"]
        return (
            (len(leaders), len(self._standbys)) == (1, 2)
            and len({row["Epoch"] for row in own.values()}) == 1
            and self._ask(self._leader, "SHOW TABLES")
            and all(member.value("owner") for member in self._hosts.members)
        )

    def _settle(self):
        self._until("a leader with two standbys", self._is_settled)

    def _empty_tables(self):
        """By PEEK, which can be asked again if the leader changes. With no other client left, the
        history can have it as one pop after another."""

        def is_still():
            self._is_settled()
            tables = {row["Name"]: row for row in self._ask(self._leader, "SHOW TABLES")}
            is_busy = any(row["Leased"] or row["Delayed"] for row in tables.values())
            return tables and not (is_busy or tables[SHIPPED]["Ready"]) and tables

        def rows_left(table):
            self._is_settled()
            column = "Body" if table == FIFO else "n"
            rows = self._ask(self._leader, f"PEEK {column} FROM {table} LIMIT 1000000")
            return [int(row[column]) for row in rows]

        tables = self._until("the end of all leases", is_still)
        for table in [table for table in TABLES if tables[table]["Ready"]]:
            for n in self._until(f"the rest of {table}", partial(rows_left, table)):
                now = time.monotonic()
                self.history.calls.append(Call("pop", table, [n], now, now, ANSWERED))


def main():
    parser = ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--faults", type=int, required=True)
    parser.add_argument("--only", metavar="KIND")
    parser.add_argument("--unfenced", action="store_true")
    given = parser.parse_args()
    scenario = Scenario(given.folder, given.seed, ["--unfenced"] * given.unfenced)
    try:
        kinds = [given.only] * given.faults if given.only else scenario.kinds()
        scenario.run(islice(kinds, given.faults))
    except Exception:
        scenario.history.mishaps.append(f"the run was cut short: {format_exc()}")
    (given.folder / "history").write_bytes(msgpack.encode(scenario.history))


if __name__ == "__main__":
    main()
