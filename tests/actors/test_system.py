"""The system base, and that a table is an ordinary Thespian actor."""

import json
import sys

import pytest
import pytest_twisted
from thespian.actors import (
    Actor,
    ActorExitRequest,
    ActorSystem,
    ChildActorExited,
    DeadEnvelope,
    PoisonMessage,
    WakeupMessage,
)
from twisted.internet import reactor
from twisted.internet.task import Clock, deferLater

from tests.support.process import ROOT, replaces_a_function
from tests.support.programs import output_of
from uniform.actors.runtime.notes import Level
from uniform.actors.runtime.system import ReactorBase
from uniform.actors.table import reads
from uniform.grammar.errors import UniformError


class Obedient(Actor):
    """Runs the functions that it is sent, and passes all else on to whoever sent the last."""

    def receiveMessage(self, message, sender):
        if callable(message):
            self.boss = sender
            message(self)
        elif not isinstance(message, ActorExitRequest):
            self.send(self.boss, message)


class Rig:
    def __init__(self, clock):
        self.clock, self.failures, self.heard = clock, [], []
        self.base = ReactorBase(clock, self.failures.append, self.failures.append)
        self.actor = ActorSystem(self.base, transientUnique=True).createActor(Obedient)
        self.outside = self.base.endpoint(lambda message, sender: self.heard.append(message))

    def send(self, message):
        self.outside.actor_send(self.actor, message)
        self.clock.advance(0)


@pytest.fixture
def rig():
    return Rig(Clock())


def test_a_handler_that_raises_runs_once_and_its_sender_hears_once(rig):
    runs = []
    rig.send(lambda actor: runs.append(1) or 1 / 0)
    assert (runs, list(map(type, rig.heard))) == ([1], [PoisonMessage])
    assert "ZeroDivisionError" in rig.failures[0]


def test_wakeups_follow_the_given_clock(rig):
    rig.send(lambda actor: actor.wakeupAfter(5, "hello"))
    rig.clock.advance(4.9)
    assert rig.heard == []
    rig.clock.advance(0.1)
    assert rig.heard == [WakeupMessage(5, "hello")]


def test_a_parent_hears_of_a_childs_exit(rig):
    rig.send(lambda actor: actor.send(actor.createActor(Obedient), ActorExitRequest()))
    assert list(map(type, rig.heard)) == [ChildActorExited]


def test_an_exit_takes_children_and_timers_along_and_later_messages_come_back(rig):
    cells = len(rig.base.cells)
    rig.send(lambda actor: (actor.createActor(Obedient), actor.wakeupAfter(5)))
    rig.send(ActorExitRequest())
    rig.send("anyone there?")
    assert (len(rig.base.cells), rig.clock.getDelayedCalls()) == (cells - 1, [])
    assert rig.heard == [DeadEnvelope(rig.actor, "anyone there?")]


@pytest_twisted.ensureDeferred
async def test_endless_messages_do_not_starve_the_reactor():
    rig, turns = Rig(reactor), []

    def again(actor):
        if not turns:
            actor.send(actor.myAddress, again)

    rig.outside.actor_send(rig.actor, again)
    await deferLater(reactor, 0.02, turns.append, "the timer ran")
    assert rig.base.cells[rig.actor.addressDetails].handled > 1


@replaces_a_function
def test_a_statement_that_raises_is_answered_once_and_leaves_the_table_whole(db, monkeypatch):
    calls = []

    def fail_on_the_second_row(row, columns):
        calls.append(row)
        return row if len(calls) < 2 else 1 / 0

    db.run('CREATE INDEX i ({"Table": "t", "Key": "n"})', "INSERT INTO t (n) VALUES (1), (2), (3)")
    monkeypatch.setattr(reads, "project", fail_on_the_second_row)
    with pytest.raises(UniformError, match="internal error"):
        db.run("SELECT n FROM t")
    assert len(calls) == 2
    assert [note.level for note in db.notes] == [Level.CRIT]
    assert db.column("SELECT * FROM t WHERE n IN (1, 2, 3)") == [1, 2, 3]


@pytest.mark.parametrize("base", ["simpleSystemBase", "multiprocQueueBase"])
def test_a_table_runs_on_a_stock_base(base):
    # In a process of its own, since these bases fork and take over logging.
    printed = output_of(sys.executable, ROOT / "tests/actors/on_stock_base.py", base)
    assert json.loads(printed) == {
        "popped": [{"n": 2}],
        "refused": "TABLE_FULL",
        "waited": [{"n": 1}],
    }
