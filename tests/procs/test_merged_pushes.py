"""A chain tries a run of pushes as one. Nobody can tell that from pushing them one by one."""

import random

import pytest

from tests.procs.test_copies import run_of, unique
from tests.procs.test_encrypted_columns import proc
from tests.support.local import Local

MIRROR = proc("MIRROR_WRITE", "m", "a", Dest="b")
CASES = {
    "plain": ({}, {}, []),
    "full": ({"Size": 25}, {}, []),
    "full copies": ({}, {"Size": 25}, []),
    "delayed": ({"Attributes": {"DelaySeconds": "1"}}, {}, []),
    "delayed copies": ({}, {"Attributes": {"DelaySeconds": "1"}}, []),
    "deduplicated": ({"DedupKey": "n"}, {}, []),
    "deduplicated copies": ({}, {"DedupKey": "n"}, []),
    "unique": ({}, {}, [unique("a")]),
    "unique copies": ({}, {}, [unique("b")]),
    "deflect": ({}, {}, [proc("DEFLECT_WRITE", "d", "a", Dest="c", CaseQuery="n < 15")]),
    "overflow": ({"Size": 25}, {}, [proc("DEFLECT_WRITE_ON_FULL_TABLE", "d", "a", Dest="c")]),
    "transform": ({}, {}, [proc("GUNZIP_WRITE", "z", "a", GunzipFields="n", CaseQuery="n = 7")]),
    "second mirror": ({}, {}, [proc("MIRROR_WRITE", "o", "a", Dest="c", CaseQuery="n < 30")]),
    "patch": ({}, {}, [proc("MIRROR_WRITE", "o", "a", Dest="c", Patch={"u_priority": 1})]),
    "best effort": (
        {},
        {},
        [unique("c"), proc("MIRROR_WRITE", "o", "a", Dest="c", BestEffort=True)],
    ),
}
ODD = [{"u_delay_ms": 1000}, {"u_priority": 9}, {"u_priority": "bad"}, {"MessageGroupId": "g"}]


def outcome(case, runs):
    db, (own, copies, statements) = Local(), CASES[case]
    db.run(f"CREATE TABLE a ({own})", f"CREATE TABLE b ({copies})", "CREATE TABLE c")
    db.run(MIRROR, *statements)
    answers = [answer for rows in runs for answer in run_of(db, "a", *rows)]
    db.advance(1001)
    db.audit()
    counters = [[db.status(t)[name] for name in ("Inserted", "Refused")] for t in "abc"]
    procs = [(each["Matched"], each["Failed"]) for each in db.run("SHOW PROCS")]
    return answers, [db.column(f"SELECT * FROM {table}") for table in "abc"], counters, procs


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("case", CASES)
def test_a_run_has_the_outcome_of_its_pushes_alone(case, seed):
    dice = random.Random(seed)
    rows = [{"n": dice.randrange(60)} for _ in range(40)]
    rows[dice.randrange(10, 40)] |= ODD[seed]
    runs = [rows[at : at + 5] for at in range(0, 40, 5)]
    assert outcome(case, runs) == outcome(case, [[row] for row in rows])


def test_a_row_and_its_copy_have_the_same_id_and_no_other_has():
    db = Local()
    db.run("CREATE TABLE a", "CREATE TABLE b", MIRROR)
    assert run_of(db, "a", *({"n": n} for n in range(600))) == list(range(1, 601))
    rows = db.run("SELECT * FROM a")
    assert (db.run("SELECT * FROM b"), len({row["u_id"] for row in rows})) == (rows, 600)
