"""Edits, errors and back-off through a snapshot, an export and an import."""

from tests.backup.local import exported, imported
from tests.jobs.test_update import EVERY, one_in_each_state
from tests.journal.test_folder import compact
from tests.support.local import Local


def with_edits(db):
    db.run("ALTER TABLE t ({BackoffMs: 9000})")
    one_in_each_state(db)
    db.run("SELECT * FROM t LEASE 1")
    db.advance(5)
    assert db.run("UPDATE t SET v = 1 WHERE u_state != 'ready'") == 4
    return db.run(EVERY)


def test_an_export_has_them(db, tmp_path):
    before, other = with_edits(db), Local(ms=db.ms)
    other.run("CREATE TABLE t")
    assert imported(other, tmp_path, exported(db, tmp_path)) == 4
    assert other.run(EVERY) == before


def test_a_snapshot_has_them_and_a_cron_workers_last_tick(service):
    service.start_worker("CRON", Table="u", Cron="@hourly")
    service.advance(1)
    before = with_edits(service)
    compact(service)
    assert service.restarted_after().run(EVERY) == before
    (later := service.restarted_after(3_600_000)).advance(1000)
    assert later.run("LLEN u") == 1
