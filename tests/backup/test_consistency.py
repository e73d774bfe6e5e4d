"""A backup, and an export, stand for one moment, whatever happens while they are gathered."""

import random
from itertools import count

import pytest

from tests.backup.conftest import documents_in
from tests.backup.local import LocalClient, exported, lines_in
from tests.journal.test_folder import compact, open_db
from tests.support.local import Job, Local
from uniform.actors.messages import requests as msg
from uniform.actors.session import backup as gathering
from uniform.actors.session.execute import execute
from uniform.actors.session.transactions import run_together
from uniform.client.blocking import Refused
from uniform.grammar.limits import BACKUP_IDLE_SECONDS, MAX_BACKUPS
from uniform.grammar.statements import Query
from uniform.tools.backup import backup
from uniform.tools.pieces import begin_backup


@pytest.fixture(params=["memory", "journal"])
def db(request, tmp_path):
    return Local() if request.param == "memory" else open_db(tmp_path / "data")


def numbers_by_table(kind, db, folder, client):
    if kind == "backup":
        backup(client, folder)
        return {name: [row["n"] for row in rows] for name, rows in documents_in(folder).items()}
    found = {}
    for line in lines_in(exported(db, folder.parent, client)):
        found.setdefault(line["table"], []).append(line["row"]["n"])
    return found


@pytest.mark.parametrize("kind", ["backup", "export"])
def test_moves_are_in_one_table_and_transactions_are_whole(db, tmp_path, kind):
    chance, names, pairs = random.Random(15), "abcd", count(1000, 2)
    db.run(*(f"CREATE TABLE {name}" for name in (*names, "x", "y")))
    db.run("CREATE PROC GZIP_WRITE p ({Src: 'y', CaseQuery: 'n < 0', GzipFields: 'z'})")
    db.push("a", *({"n": n} for n in range(12)))

    def meanwhile():
        if (roll := chance.random()) < 0.3:
            source, dest = chance.sample(names, 2)
            db.begin(f"REDRIVE {source} TO {dest} LIMIT 2", db.new_session())
        elif roll < 0.35:
            n, session, parse = next(pairs), db.new_session(), db.context.plans.parse
            both = [parse(f"INSERT INTO {t} (n) VALUES ({n + at})") for at, t in enumerate("xy")]
            Job(session, run_together(session, both))
        db.deliver(chance.randint(1, 6))

    for number in range(25):
        for _ in range(5):
            meanwhile()
        found = numbers_by_table(kind, db, tmp_path / f"b{number}", LocalClient(db, meanwhile))
        assert sorted(n for name in names for n in found.get(name, ())) == list(range(12))
        assert sorted(found.get("x", ())) == sorted(n - 1 for n in found.get("y", ()))
        db.advance()
        db.run("TRUNCATE x", "TRUNCATE y")


def half_moved(db, source="a", dest="b"):
    """A row that one table has stored, and another still has reserved. Gives what ends the move."""
    db.run(*(f"CREATE TABLE IF NOT EXISTS {name}" for name in (source, dest)))
    db.push(source, {"n": 1})
    session, key = db.new_session(), (1, source)

    def ask(request):
        job = Job(session, session.request(request))
        db.advance()
        return job.outcomes[0]

    ask(msg.MoveIn(dest, ask(msg.Reserve(source, Query(source), key)).rows))
    return lambda: ask(msg.Finish(source, key, [msg.Fate.REDRIVEN]))


@pytest.mark.parametrize("kind", ["backup", "export"])
def test_a_move_that_began_before_it_is_waited_for(db, tmp_path, kind):
    finish, turns = half_moved(db), count()

    def meanwhile():
        db.advance(1)
        if next(turns) == 20:
            finish()

    found = numbers_by_table(kind, db, tmp_path / "b", LocalClient(db, meanwhile))
    assert (found.get("a", []), found["b"]) == ([], [1])


@pytest.mark.parametrize("kind", ["backup", "export"])
def test_a_move_that_begins_meanwhile_and_ends_after_it_is_whole(db, tmp_path, kind):
    db.run("CREATE TABLE a", "CREATE TABLE b", "INSERT INTO a (n) VALUES (0)")
    finish, turns = half_moved(db, "here", "there"), count()

    def meanwhile():
        db.advance(5)
        if next(turns) == 5:
            half_moved(db)
            finish()

    found = numbers_by_table(kind, db, tmp_path / "b", LocalClient(db, meanwhile))
    assert (found.get("a", []), found["b"]) == ([], [0, 1])


def test_a_compaction_waits_for_such_a_move_too(tmp_path):
    db = open_db(tmp_path)
    finish = half_moved(db)
    db.database.log.folder.has_old_files = True
    db.database.compactor.wake()
    db.advance(50)
    # Were the snapshot to replace the first journal now, a crash would leave the row in both.
    assert not [*tmp_path.glob("*.unfinished"), *tmp_path.glob("*.snapshot")]
    assert db.context.timers.getDelayedCalls()[0].getTime() - db.clock.seconds() < 0.01
    finish()
    db.advance(50)
    while not db.database.log.compactions:
        db.hear_from_a_thread()
    assert {name: len(rows) for name, rows in documents_in(tmp_path).items()} == {"a": 0, "b": 1}


CHANGES = [
    "INSERT INTO a (n) VALUES (7), (8)",
    "INSERT INTO a (n, u_priority) VALUES (9, 1)",
    "INSERT INTO a (n, u_delay_ms) VALUES (10, 5000)",
    "SELECT * FROM a LIMIT 2",
    "SELECT * FROM a LIMIT 1 LEASE 9000",
    "DELETE FROM a WHERE n = 3",
    "TRUNCATE a",
    "REDRIVE a TO b LIMIT 1",
    "DROP TABLE a",
    "CREATE TABLE c; INSERT INTO c (n) VALUES (11)",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_at_any_point_is_wholly_in_an_export_or_wholly_out(db, tmp_path, change):
    db.run("CREATE TABLE b", *(f"CREATE TABLE later{n}" for n in range(3)))
    sides = set()
    for delay in range(40):
        db.run(
            "DROP TABLE IF EXISTS a", "DROP TABLE IF EXISTS c", "DROP TABLE b", "DROP TABLE later0"
        )
        db.run("CREATE TABLE a", "CREATE TABLE b", "CREATE TABLE later0")
        db.push("a", *({"n": n} for n in range(6)))
        before, turns, session = exported(db, tmp_path), count(), db.new_session()

        async def run_all(session=session):
            for text in change.split(";"):
                await execute(session, db.context.plans.parse(text))

        def meanwhile(turns=turns, delay=delay, session=session, run_all=run_all):
            if next(turns) == delay:
                Job(session, run_all())
            db.deliver(1)

        during = exported(db, tmp_path, LocalClient(db, meanwhile), allows_plaintext=True)
        db.advance()
        after = exported(db, tmp_path)
        assert sorted(during.splitlines()) in (
            sorted(before.splitlines()),
            sorted(after.splitlines()),
        )
        if before != after:
            sides.add(during == before)
            assert rows_of("a", during) in (rows_of("a", before), rows_of("a", after))
    assert sides == {True, False}


@pytest.mark.parametrize("change", [*CHANGES, "an undelivered pop"])
def test_a_change_after_its_table_was_copied_is_in_the_export(db, tmp_path, change):
    db.run("CREATE TABLE a", "CREATE TABLE b")
    db.push("a", *({"n": n} for n in range(6)))
    popper = db.new_session()
    popper.mailbox.taken = []
    db.start("SELECT * FROM a WHERE n = 4", popper)
    finish = half_moved(db, "here", "there")

    def meanwhile():
        db.advance(5)
        if popper.mailbox.taken:
            taken = popper.mailbox.taken.pop()
            if change in CHANGES:
                db.run(*change.split(";"))
            else:
                Job(popper, popper.mailbox.put_back(taken, taken.extents))
                db.advance()
            finish()

    during = exported(db, tmp_path, LocalClient(db, meanwhile), allows_plaintext=True)
    assert sorted(during.splitlines()) == sorted(exported(db, tmp_path).splitlines())
    assert rows_of("a", during) == rows_of("a", exported(db, tmp_path))


def test_a_transaction_that_began_before_it_is_waited_for(db, tmp_path):
    db.run("CREATE TABLE x", "CREATE TABLE y")
    journal, turns = db.context.journal, count()
    journal.begin_transaction()
    db.start("INSERT INTO x (n) VALUES (1)")

    def meanwhile():
        db.advance(1)
        if next(turns) == 20:
            db.start("INSERT INTO y (n) VALUES (2)")
            journal.end_transaction()

    found = numbers_by_table("backup", db, tmp_path / "b", LocalClient(db, meanwhile))
    assert found == {"x": [1], "y": [2]}


def rows_of(table, export):
    return [line for line in lines_in(export) if line["table"] == table]


def test_nothing_is_sent_before_what_it_has_is_committed(tmp_path):
    db = open_db(tmp_path / "data", syncs_always=True)
    db.run("CREATE TABLE t")
    db.database.log.may_block = False
    push, client = db.start("INSERT INTO t (n) VALUES (1)"), LocalClient(db)
    client.send([b"BACKUP", b"BEGIN"])
    db.advance()
    assert (push.done, client.job.done) == (False, False)
    db.hear_from_a_thread()
    assert (push.done, client.job.done) == (True, True)


def test_a_compaction_while_it_is_read_changes_nothing(tmp_path):
    db = open_db(tmp_path / "data")
    db.run("CREATE TABLE t ({Size: 9000})")
    db.push("t", *({"n": n, "pad": "x" * 100} for n in range(3000)))
    _, pieces = begin_backup(LocalClient(db))
    (folder := tmp_path / "copy").mkdir()
    for at, (name, data) in enumerate(pieces):
        with (folder / name).open("ab") as file:
            file.write(data)
        if at == 1:
            db.run("TRUNCATE t")
            compact(db)
    assert at > 3
    assert [row["n"] for row in documents_in(folder)["t"]] == list(range(3000))


def test_without_a_journal_changes_are_recorded_only_for_a_backup(tmp_path):
    db = Local()
    db.run("CREATE TABLE t")
    backup(LocalClient(db), tmp_path / "copy")
    sealed = db.context.journal.sealed
    db.push("t", {})
    assert (db.context.journal.sealed, db.actor_of("t").table.store.is_journalled) == (
        sealed,
        False,
    )


def test_definitions_and_secrets_travel_with_it_but_names_cannot_leave_the_folder(
    db, tmp_path, monkeypatch
):
    db.run("CREATE USER a ({Password: 'sesame', Role: 'admin'})")
    backup(LocalClient(db), tmp_path / "copy")
    assert (tmp_path / "copy/secrets").stat().st_mode & 0o777 == 0o600
    assert open_db(tmp_path / "copy").context.users.log_in("a", b"sesame", str.encode).is_admin
    monkeypatch.setattr(gathering, "SECRETS_NAME", "../outside")
    with pytest.raises(Refused, match="no place in a data folder"):
        backup(LocalClient(db), tmp_path / "other")
    assert {"outside", "other"}.isdisjoint(path.name for path in tmp_path.iterdir())


def test_only_a_few_are_open_and_one_ends_when_its_reader_goes_or_stops(db):
    clients = [LocalClient(db) for _ in range(MAX_BACKUPS)]
    for client in clients:
        client.call("BACKUP", "BEGIN")
    with pytest.raises(Refused, match="4 backups or exports are under way"):
        LocalClient(db).call("BACKUP", "BEGIN")
    clients[0].session.abandon()
    db.advance(1000)
    assert len(db.context.backups) == MAX_BACKUPS - 1
    db.advance(BACKUP_IDLE_SECONDS * 1000 - 2000)
    clients[1].call("BACKUP", "READ")
    db.advance(3000)
    assert len(db.context.backups) == 1
    with pytest.raises(Refused, match="goes unread for 600 s"):
        clients[2].call("BACKUP", "READ")


def test_too_many_changes_meanwhile_fail_the_backup_and_nothing_else(db, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_BACKUP_RECORD_BYTES", 500)
    finish, turns = half_moved(db), count()

    def meanwhile():
        db.push("b", {"pad": "x" * 100})
        db.advance(1)
        if next(turns) == 20:
            finish()

    with pytest.raises(Refused, match="over 500 bytes changed"):
        backup(LocalClient(db, meanwhile), tmp_path / "copy")
    assert (len(db.context.backups), (tmp_path / "copy").exists()) == (0, False)
    backup(LocalClient(db), tmp_path / "copy")
