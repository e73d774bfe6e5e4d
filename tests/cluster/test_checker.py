"""The fault test's checker, on histories that are made up."""

import pytest

from tests.cluster.faults.checker import (
    ARRIVED,
    COPIES,
    FIFO,
    LEASED,
    MIRRORED,
    PLAIN,
    SHIPPED,
    findings,
)
from tests.cluster.faults.history import ANSWERED, REFUSED, UNANSWERED, Call, Fault, History

_OUTCOMES = {"?": UNANSWERED, "!": REFUSED}


def calls_in(table, script):
    """One after another, a second apart. `pop?` is unanswered, `push! 1` is refused, and `@table`
    changes the table. A lease is for two and a half steps."""
    for at, step in enumerate(script.split(",")):
        kind, *words = step.split()
        table = next((word[1:] for word in words if word[0] == "@"), table)
        rows, outcome = [int(w) for w in words if w[0] != "@"], _OUTCOMES.get(kind[-1], ANSWERED)
        seconds = 2.5 if kind == "lease" else 0
        yield Call(kind.rstrip("?!"), table, rows, at, at + 0.2, outcome, lease_seconds=seconds)


def kinds_found(*calls, **rest):
    return [line.partition(":")[0] for line in findings(History(list(calls), **rest))]


@pytest.mark.parametrize(
    ("table", "script", "expected"),
    [
        (PLAIN, "push 1, push? 2, push? 3, push! 4, pop 1, pop 3, pop", []),
        (PLAIN, "push 1, pop", ["lost"]),
        (PLAIN, "push 1, pop!", ["lost"]),
        (PLAIN, "push 1, push 2, pop?, pop 2", []),
        (PLAIN, "push 1, push 2, pop?", ["lost"]),
        (PLAIN, "pop?, push 1", ["lost"]),
        (PLAIN, "push 1, push 2, pop 2, pop?", ["lost"]),
        (PLAIN, "push 1, push 2, pop?, pop 1", ["lost"]),
        (PLAIN, "push 1, pop 1, pop 1", ["returned"]),
        (PLAIN, "push 1, push 2, pop 2, pop 1", ["out of order"]),
        (PLAIN, "push 1, push 2, pop?, pop 2, pop 1", []),
        (PLAIN, "push! 1, pop 1", ["unexpected"]),
        (PLAIN, "pop 1", ["unexpected"]),
        (LEASED, "push 1, lease 1, ack! 1, wait, lease 1, ack 1", []),
        (LEASED, "push 1 2, lease 1 2, ack? 1, ack? 2, pop 2", []),
        (LEASED, "push 1, lease 1, ack! 1", ["lost"]),
        (LEASED, "push? 1, lease 1", ["lost"]),
        (LEASED, "push 1, lease 1, ack 1, wait, lease 1", ["returned"]),
        (LEASED, "push 1, lease 1, ack 1, ack 1", ["returned"]),
        (LEASED, "push 1, lease 1, wait, lease 1, ack 1", ["lease cut short"]),
        (
            FIFO,
            "push 0, push 1, push 3, lease 1, lease 0, ack? 0, lease 3, ack 3, ack 1, ack 1",
            [],
        ),
        (FIFO, "push 0, push 3, pop 3, pop 0", ["out of order"]),
        (FIFO, "push 0, push 3, lease 0, lease 3, ack 0, ack 3", ["out of order"]),
        (FIFO, "push 0, push 3, lease 0, ack? 0, pop 3, pop 0", ["out of order"]),
        (FIFO, "push 0, pop 0, duplicate 0, pop 0", ["returned"]),
        (MIRRORED, f"push 1, push? 2, push? 3, pop 1 2, pop 1 2 @{COPIES}", []),
        (MIRRORED, "push 1, pop 1", ["apart"]),
        (MIRRORED, f"push? 1, pop 1 @{COPIES}", ["apart"]),
        (SHIPPED, f"push 1, pop 1 @{ARRIVED}, pop 1", []),
        (SHIPPED, "push 1", ["lost"]),
    ],
)
def test_what_becomes_of_rows(table, script, expected):
    assert kinds_found(*calls_in(table, script)) == expected


def test_a_lease_whose_reply_was_held_up_may_have_lapsed_in_time():
    calls = [*calls_in(LEASED, "push 1, lease 1, wait, wait, lease 1, ack 1")]
    calls[1].end = 4.5
    assert kinds_found(*calls) == []


def test_each_missing_row_is_given_the_unanswered_pop_that_fits_it():
    calls = [*calls_in(PLAIN, "pop?, push 1, pop?, push 2")]
    assert kinds_found(*calls) == ["lost"]
    calls[0].end = 9
    assert kinds_found(*calls) == []


@pytest.mark.parametrize(
    ("node", "epoch", "start", "is_found"),
    [("a", 1, 1.5, False), ("a", 1, 2.5, True), ("a", 2, 3, True), ("c", 0, 0, True)],
)
def test_an_old_leader_may_answer_only_what_it_was_asked_in_time(node, epoch, start, is_found):
    new = Call("count", PLAIN, [], 1, 2, ANSWERED, "b", 2)
    other = Call("count", PLAIN, [], start, 4, ANSWERED, node, epoch)
    assert kinds_found(new, other) == ["two leaders"] * is_found


def test_each_fault_must_be_followed_by_a_settled_cluster_and_a_push():
    calls = [*calls_in(PLAIN, "wait, wait, push 1, pop 1")]
    assert kinds_found(*calls, faults=[Fault("", 0, 1, 3)]) == []
    assert kinds_found(*calls, faults=[Fault("", 0, 1)]) == ["not recovered"]
    assert kinds_found(*calls, faults=[Fault("", 0, 2.5, 3)]) == ["not recovered"]
    assert kinds_found(mishaps=["a crash"]) == ["mishap"]
