"""Nothing that is full, idle or broken for a while stays so."""

import re

import pytest
import redis

from tests.safety.test_unsent_replies import TABLE, WAYS
from tests.support.local import Job
from tests.support.process import read_to_end
from tests.support.wire import expect, resp
from uniform.actors.chain.actor import ChainActor
from uniform.actors.messages.requests import Fate, Finish
from uniform.actors.rows.states import GONE
from uniform.actors.runtime.invariants import BrokenInvariant
from uniform.grammar.errors import UniformError


def test_deduplication_ids_expire_without_a_push(db):
    db.run("CREATE TABLE f.fifo")
    empty = db.context.sizes.memory_bytes()
    db.push("f.fifo", *({"MessageGroupId": "g", "MessageDeduplicationId": n} for n in range(99)))
    db.run("DELETE FROM f.fifo")
    assert db.context.sizes.memory_bytes() > empty
    db.advance(310_000)
    assert db.context.sizes.memory_bytes() == empty


@pytest.mark.parametrize("state", ["Delayed", "Leased"])
def test_a_full_service_restarts_in_the_memory_that_it_had(launch, state):
    server = launch("CREATE TABLE t ({Size: 9999999});", "--max-memory", "100M")
    empty, rows = server.resident_bytes, [{"s": "x" * 99} | {"u_delay_ms": 10**8}] * 1000
    with pytest.raises(redis.exceptions.OutOfMemoryError):  # noqa: PT012
        while True:
            server.push("t", *(rows if state == "Delayed" else [{"s": "x" * 99}] * 1000))
            server.run("SELECT u_id FROM t LIMIT 1000 LEASE 99999999")
    held, before = server.status("t")[state], server.resident_bytes
    server.crash_and_restart()
    assert server.status("t")[state] == held
    status = f"/proc/{server.process.pid}/status"
    with open(status) as lines:  # noqa: PTH123
        [peak] = [1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")]
    assert peak - empty < 1.2 * (before - empty)


@pytest.mark.parametrize("way", ["plain", "through procs", "mirrored"])
def test_a_connection_is_not_idle_while_it_holds_a_lease(launch, way):
    server = launch(f"{TABLE} RPUSH t 'a'; RPUSH t 'b'; {WAYS[way]}")
    server.run("CREATE SERVER REDIS quick ({Bind: '127.0.0.1:0', TimeoutMs: 300})")
    port = int(server.run("SHOW SERVERS LIKE 'quick'")[0]["Address"].partition(":")[2])
    holder, lapsing = server.socket(port), server.socket(port)
    holder.sendall(resp("SELECT u_receipt FROM t LIMIT 1 LEASE 60000"))
    [receipt] = re.findall(rb'"(r-[^"]+)"', holder.recv(999))
    lapsing.sendall(resp("SELECT * FROM t LIMIT 1 LEASE 900"))
    assert b"u_receipt" in read_to_end(lapsing)
    holder.sendall(resp("ACK", "t", receipt))
    expect(holder, b":1\r\n")


def test_a_chain_that_raises_while_a_proc_is_made_does_not_shift_later_replies(db, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(ChainActor, "_configure", lambda *_: 1 / 0)
        db.start("CREATE PROC READ_ONLY p ({Src: 't'})")
    db.run("CREATE TABLE u", "RPUSH u 'a'")
    assert db.column("SHOW TABLES", "Name") == ["t", "u"]
    with pytest.raises(UniformError, match="already exists"):
        db.run("CREATE TABLE u")
    assert db.run("LLEN u") == 1


def test_a_broken_invariant_stops_the_process_and_is_never_answered(db):
    db.push("t", {})
    table, key = db.actor_of("t").table, (0, "t")
    table.reservations.reserve(key, row_id := next(table.lanes.ids()))
    table.lanes.set_state(row_id, GONE)
    job = Job(db.session, db.session.request(Finish("t", key, [Fate.POPPED])))
    with pytest.raises(BrokenInvariant):
        db.advance()
    assert (job.done, "cannot go from GONE to GONE" in db.notes[-1]) == (False, True)
