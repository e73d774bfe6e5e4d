"""Procs and waiters, time and change, on a fake clock."""

import gzip
from base64 import b64encode

import pytest

from tests.support.local import Job
from tests.support.process import replaces_a_function
from uniform.actors.chain import transforms
from uniform.actors.session.execute import execute
from uniform.actors.store import search as search_module
from uniform.actors.store.search import fields_of
from uniform.actors.table import waiters as waiters_module
from uniform.grammar.errors import UniformError
from uniform.grammar.limits import LIMITS
from uniform.grammar.parsing.parser import parse


@pytest.fixture(autouse=True)
def more_tables(db):
    db.run("CREATE TABLE u", 'CREATE TABLE v ({"BufferSize": 5, "BufferLongPollMs": 70})')


def proc(db, kind, options="", name="p"):
    db.run(f"CREATE PROC {kind} {name} ({{Src: 't', {options}}})")


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("MIRROR_WRIT", "", "did you mean MIRROR_WRITE"),
        ("MIRROR_WRITE", "", "Dest is required"),
        ("MIRROR_WRITE", "Dest: 'nowhere'", "doesn't exist"),
        ("MIRROR_WRITE", "Dest: '@v'", "cannot be a buffer"),
        ("BUFFER_CATCH", "", "needs a BufferSize"),
        ("READ_OFFLINE", "CaseQuery: 'n = 1'", r"has no \$record"),
        ("WRITE_OFFLINE", "CaseQuery: 'SELECT * FROM $recrod'", r"did you mean \$record"),
        ("WRITE_OFFLINE", "CaseQuery: 'SELECT COUNT(*) FROM u'", "without COUNT"),
        ("WRITE_OFFLINE", "CaseQuery: 'n ='", "in CaseQuery: unexpected end"),
        ("WRITE_OFFLINE", "Patch: {}", "unknown option Patch"),
        ("WRITE_OFFLINE", "StartTime: '9am'", "time of day"),
        ("WRITE_OFFLINE", "TimeZone: '../x'", "TimeZone must be"),
        ("READ_ONLY", "Patch: '[1]'", "must be a JSON object"),
        ("READ_ONLY", "Patch: {u_id: null}", "cannot change u_id"),
        ("READ_ONLY", "Patch: {u_priority: 9}", "u_priority must be"),
        ("GZIP_WRITE", "GzipFields: 'u_id'", "stays readable"),
        ("GZIP_WRITE", "GzipFields: []", "at least one field"),
        ("AUTO_REPLY", "Dest: 'u', ReplyBody: 'plain text'", "must be base64"),
        ("AUTO_REPLY", "Dest: 'u', ReplyStatus: 99", "200 to 599"),
    ],
)
def test_a_bad_proc_is_not_created(db, kind, options, cause):
    with pytest.raises(UniformError, match=cause):
        proc(db, kind, options)
    assert db.run("SHOW PROCS") == []


@pytest.mark.parametrize("table", "tuv")
def test_a_table_that_a_proc_names_cannot_be_dropped(db, table):
    proc(db, "MIRROR_WRITE", "Dest: 'u', CaseQuery: 'SELECT * FROM @v'")
    with pytest.raises(UniformError, match="in use by proc p"):
        db.run(f"DROP TABLE {table}")
    assert db.run("DROP PROC p", f"DROP TABLE {table}") is None


def test_a_read_of_a_buffer_waits_its_long_poll(db):
    db.run("CREATE PROC BUFFER_CATCH p ({Table: 'v'})")
    empty = db.start("SELECT n FROM @v")
    db.advance(69)
    assert not empty.done
    db.advance(1)
    both = db.blocking_pop("RPOP v", "SELECT n FROM @v")
    db.push("v", {"n": 1, "u_delay_ms": 500})
    assert (empty.value, both.value) == ([], ("@v", [{"n": 1}]))


def test_buffered_rows_keep_their_keys_through_index_changes_and_truncation(db):
    db.run("CREATE PROC BUFFER_CATCH p ({Src: 'v'})", "INSERT INTO v (n) VALUES (1)")
    db.run("CREATE INDEX i ({Table: 'v', Key: 'n', Unique: true})", "TRUNCATE v")
    with pytest.raises(UniformError, match="Duplicate key"):
        db.push("v", {"n": 1})
    assert (db.run("TRUNCATE @v"), db.push("v", {"n": 1})) == (1, 1)


def test_waiters_through_procs_are_served_oldest_first_from_any_source(db):
    proc(db, "DEFLECT_READ_ON_EMPTY_RESPONSE", "Dest: 'u', Patch: {from: 'u'}")
    waiters = [db.start("SELECT n FROM t LIMIT 1 WAIT 50") for _ in range(3)]
    db.push("u", {"n": 0}, {"n": 1})
    db.push("t", {"n": 2})
    assert [waiter.value for waiter in waiters] == [[{"n": n}] for n in range(3)]


def test_every_waiter_on_a_read_only_table_sees_the_row_and_it_stays(db):
    proc(db, "READ_ONLY")
    waiters = [db.blocking_pop("SELECT n FROM t") for _ in range(2)]
    db.push("t", {"n": 1})
    assert ([waiter.value[1] for waiter in waiters], db.run("LLEN t")) == ([[{"n": 1}]] * 2, 1)


def test_a_waiter_meets_procs_that_were_created_while_it_waited(db):
    waiter = db.start("SELECT n FROM t WAIT 9000")
    db.push("u", {"n": 1})
    proc(db, "DEFLECT_READ", "Dest: 'u'")
    refused = db.start("SELECT n FROM t WAIT 9000")
    db.run("CREATE PROC READ_OFFLINE q ({Src: 'u'})")
    assert (waiter.value, "offline" in str(refused.outcomes)) == ([{"n": 1}], True)


def test_a_waiter_follows_a_window_that_opens_while_it_waits(db):
    """The clock starts at 22:13:20."""
    db.push("u", {"n": 1})
    proc(db, "DEFLECT_READ", "Dest: 'u', StartTime: '22:15', EndTime: '01:00'")
    waiter = db.start("SELECT n FROM t WAIT 600000")
    db.advance(99_000)
    assert not waiter.done
    db.advance(1001)
    assert waiter.value == [{"n": 1}]


def test_a_row_set_aside_for_a_waiter_goes_back_if_the_procs_then_refuse(db):
    proc(db, "READ_OFFLINE", "CaseQuery: 'SELECT * FROM u'")
    waiter = db.start("SELECT n FROM t WAIT 9000")
    db.push("u", {})
    db.push("t", {"n": 1})
    assert ("offline" in str(waiter.outcomes), db.status("t")["Ready"]) == (True, 1)


def test_a_client_that_hangs_up_during_a_post_wait_takes_nothing(db):
    proc(db, "GZIP_ON_READ", "GzipFields: 'n', PostWaitMs: 50")
    db.push("t", {"n": 1})
    session = db.start("RPOP t").session
    session.abandon()
    session.mailbox.interrupt()
    db.advance()
    assert db.status("t")["Ready"] == 1


def test_a_stage_that_raises_is_answered_and_its_rows_go_back(db, monkeypatch):
    proc(db, "GZIP_ON_READ", "GzipFields: 'n'")
    db.push("t", {"n": 1})
    monkeypatch.setattr(transforms, "gzipped", lambda *given: {}["fault"])
    with pytest.raises(UniformError, match="internal error"):
        db.run("RPOP t")
    assert db.status("t")["Ready"] == 1


def test_mirrors_that_double_at_every_table_are_cut_off(db):
    for n in reversed(range(30)):
        db.run(f"CREATE TABLE m{n} ({{Size: 1000000}})")
        for twin in "ab" if n < 29 else "":
            options = f"Src: 'm{n}', Dest: 'm{n + 1}', BestEffort: true"
            db.run(f"CREATE PROC MIRROR_WRITE {twin}{n} ({{{options}}})")
    db.push("m0", {})
    assert sum(table["Ready"] for table in db.run("SHOW TABLES")) == 2 * 1024 - 1
    db.run(*(f"ALTER PROC a{n} ({{BestEffort: false}})" for n in range(29)))
    with pytest.raises(UniformError, match="branch more than 1024 ways"):
        db.push("m0", {})


def test_explain_follows_a_deflect_that_always_applies(db):
    proc(db, "DEFLECT_READ", "Dest: 'u'")
    db.run("CREATE PROC READ_ONLY q ({Src: 'u', StartTime: '09:00'})")
    [plan] = db.run("EXPLAIN RPOP t")
    assert (plan["Table"], plan["Procs"]) == (
        "u",
        ["DEFLECT_READ p -> u", "READ_ONLY q (conditional)"],
    )


@replaces_a_function
@pytest.mark.parametrize("waiters", [10, 150])
def test_a_reply_costs_the_same_however_many_wait(db, monkeypatch, waiters):
    jobs = [db.start(f"SELECT * FROM t WHERE id = 'r{n}' LIMIT 1 WAIT 50") for n in range(waiters)]
    tests = []
    for module in (search_module, waiters_module):
        monkeypatch.setattr(module, "fields_of", lambda *row: tests.append(row) or fields_of(*row))
    db.push("t", *({"id": f"r{n}"} for n in reversed(range(waiters))))
    assert [job.value[0]["id"] for job in jobs] == [f"r{n}" for n in range(waiters)]
    assert len(tests) == waiters


def test_waiters_for_one_key_and_for_any_row_are_still_served_by_age(db):
    wheres = ["id = 'x'", "id IS NOT NULL", "id = 'x'"]
    jobs = [db.start(f"SELECT n FROM t WHERE {where} LIMIT 1 WAIT 50") for where in wheres]
    db.push("t", *({"id": "x", "n": n} for n in range(3)))
    assert [job.value for job in jobs] == [[{"n": n}] for n in range(3)]


def test_only_mirrors_that_match_share_a_rows_allowance(db):
    for n in range(40):
        for src, dest in ("tu", "uv"):
            options = f"Src: '{src}', Dest: '{dest}', CaseQuery: 'n = {n}'"
            db.run(f"CREATE PROC MIRROR_WRITE {src}{n} ({{{options}}})")
    db.push("t", {"n": 2}, {"n": 1}, {"n": 2})
    assert db.column("SELECT * FROM v") == [2, 1, 2]


def test_a_mirrored_statement_is_stored_in_part_only_with_best_effort(db):
    db.run("CREATE TABLE s ({Size: 1})", "CREATE PROC MIRROR_WRITE m ({Src: 's', Dest: 'u'})")
    db.run("CREATE PROC DEFLECT_WRITE_ON_FULL_TABLE o ({Src: 's', Dest: 't', CaseQuery: 'n < 2'})")
    with pytest.raises(UniformError, match=r"Table full[^;]*$"):
        db.push("s", *({"n": n} for n in range(4)))
    db.run("ALTER PROC m ({BestEffort: true})")
    with pytest.raises(UniformError, match="first 2 of 4"):
        db.push("s", *({"n": n} for n in range(4)))
    assert db.column("SELECT * FROM u") == [0, 1]


def test_full_tables_that_overflow_into_each_other_are_full(db):
    db.run(
        "CREATE TABLE s ({Size: 1})",
        "CREATE PROC DEFLECT_WRITE_ON_FULL_TABLE o ({Src: 's', Dest: 's'})",
    )
    with pytest.raises(UniformError, match=r"^Table full: refused after 64 hops.*s -> s"):
        db.push("s", {}, {})


def test_leases_through_procs_count_attempts_and_outlast_the_proc(db):
    proc(db, "DEFLECT_READ", "Dest: 'u'")
    db.push("u", {})
    for attempt in (1, 2):
        db.advance(10)
        [row] = db.run("SELECT * FROM t LEASE 10")
        assert row["u_attempt"] == attempt
    assert db.run("DROP PROC p", f"ACK t '{row['u_receipt']}'") == 1


def test_a_waiter_notices_that_a_case_on_a_table_has_come_true(db):
    proc(db, "DEFLECT_READ", "Dest: 'u', CaseQuery: 'SELECT * FROM u'")
    waiter = db.blocking_pop("SELECT n FROM t")
    db.push("u", {"n": 1})
    db.advance(1001)
    assert waiter.value[1] == [{"n": 1}]


@pytest.mark.parametrize("messages", range(5))
def test_a_waiter_misses_no_change_that_lands_while_it_is_looking(db, messages):
    db.push("u", {"n": 1})
    proc(db, "READ_REDUCE", "ReduceKey: 'n'", name="q")
    session = db.new_session()
    waiter = Job(session, execute(session, parse("SELECT n FROM t WAIT 9000")))
    db.deliver(messages)
    proc(db, "DEFLECT_READ", "Dest: 'u'")
    assert waiter.value == [{"n": 1}]


def test_the_copy_of_a_row_that_was_read_is_not_delayed_again(db):
    proc(db, "MIRROR_ON_READ", "Dest: 'u'")
    db.push("t", {"u_delay_ms": 50})
    db.advance(50)
    assert db.run("RPOP t", "LLEN u") == 1


@pytest.mark.parametrize("guard", ["READ_ONLY p ({Src: 't'})", "WRITE_OFFLINE p ({Src: 'u'})"])
def test_redrive_does_not_get_round_a_guard(db, guard):
    db.push("t", {})
    with pytest.raises(UniformError, match="offline"):
        db.run(f"CREATE PROC {guard}", "REDRIVE t TO u")
    assert db.status("t")["Ready"] == 1


def zipped(size):
    return b64encode(gzip.compress(b"x" * size)).decode()


def test_gunzip_is_bounded_for_a_row_and_for_a_read(db, monkeypatch):
    monkeypatch.setattr(LIMITS, "gunzip_bytes", 10_000)
    proc(db, "GUNZIP_ON_READ", "GunzipFields: '*'")
    proc(db, "MIRROR_ON_READ", "Dest: 'u'", name="q")
    db.push("t", {"a": zipped(6000), "b": zipped(6000)}, *[{"a": zipped(6000)}] * 4)
    errors = db.column("SELECT * FROM t", "u_error")
    assert (["would pass" in str(error) for error in errors], db.run("LLEN u")) == (
        [True, False, False],
        3,
    )
    assert db.run("LLEN t") == 2


def test_a_failed_decode_cannot_switch_off_a_conditional_encryption(db):
    proc(db, "GUNZIP_ON_READ", "GunzipFields: 'kind, z'")
    proc(
        db, "ENCRYPT_ON_READ", "EncryptFields: 's', EncryptKey: 'k', CaseQuery: 'kind = \"x\"'", "q"
    )
    db.push("t", {"kind": zipped(1), "z": "bad", "s": "secret"})
    assert db.column("RPOP t", "s") != ["secret"]
