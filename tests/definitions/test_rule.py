"""The corners of the one rule for a start and a reload."""

import pytest

from uniform.grammar.errors import UniformError

ANN = "CREATE USER ann ({Password: 'one', Role: 'admin'});"
BOB = "CREATE USER bob ({Password: 'two', Role: 'read'});"


def deflect(name, dest):
    return f"CREATE PROC DEFLECT_WRITE {name} ({{Src: 't', Dest: '{dest}'}});"


def test_a_first_user_that_was_made_live_keeps_login_on(start):
    (service := start("CREATE TABLE t")).run(ANN)
    service = service.restarted()
    assert [service.lets_in("ann", each) for each in ("one", "")] == [True, False]


def test_an_admin_that_was_dropped_live_stays_out_through_an_edit(start, again):
    (service := start(ANN + BOB)).run("DROP USER ann")
    service = again(service, ANN.replace("admin", "read") + BOB)
    assert service.names("USERS") == ["bob"]
    assert "playbook: keep user ann: it is in the playbook, but was dropped live" in service.logged


def test_an_edit_and_a_live_drop_do_not_add_up_to_login_being_off(start, again):
    (service := start(ANN + BOB)).run("DROP USER ann")
    with pytest.raises(UniformError, match="login would be off"):
        again(service, ANN)
    assert not service.restarted(ANN + BOB).lets_in("anyone", "")


def test_an_alter_further_down_does_not_undo_a_rotation(start):
    service = start(ANN + "CREATE TABLE t; LLEN t; ALTER USER ann ({Password: 'two'})")
    service.run("ALTER USER ann ({Password: 'three'})")
    service = service.restarted()
    assert [service.lets_in("ann", each) for each in ("one", "two", "three")] == [
        False,
        False,
        True,
    ]


def test_a_new_drop_in_the_playbook_removes_what_was_made_live_once(start, again):
    (service := start(ANN)).run(BOB)
    service = again(service, ANN + "DROP USER IF EXISTS bob")
    assert service.names("USERS") == ["ann"]
    service.run(BOB)
    assert again(service).names("USERS") == ["ann", "bob"]


@pytest.mark.parametrize(
    "filling",
    [
        ["RPUSH t 'a'"],
        ["RPUSH t 'a'", "SELECT * FROM t LEASE 100000"],
        ["INSERT INTO t (u_delay_ms) VALUES (100000)"],
        ["CREATE PROC BUFFER_CATCH c ({Src: 't'})", "RPUSH t 'a'", "DROP PROC c"],
    ],
)
def test_a_table_with_rows_stays_and_so_does_its_dead_letter_table(start, again, filling):
    tables = (
        "CREATE TABLE d; CREATE TABLE t ({BufferSize: 5, MaxAttempts: 9, DeadLetterTable: 'd'});"
    )
    (service := start(tables + "CREATE TABLE empty")).run(*filling)
    service = again(service, "")
    assert service.names("TABLES") == ["d", "t"]
    assert "playbook: keep table t: it is not in the playbook, but it has rows" in service.logged
    assert (
        "playbook: keep table d: it is not in the playbook, but table t uses it" in service.logged
    )
    service.push("d", {})
    service.run("TRUNCATE t", "TRUNCATE @t", "TRUNCATE d")
    assert again(service).names("TABLES") == ["d", "t"]


@pytest.mark.parametrize("messages", range(16))
def test_a_push_that_races_the_drop_of_its_table_is_kept_or_refused(start, messages):
    (service := start("CREATE TABLE t")).edit("")
    reload = service.begin("RELOAD", service.new_session())
    service.deliver(messages)
    push = service.start("RPUSH t 'a'")
    assert reload.value is not None
    if isinstance(push.outcomes[0], UniformError):
        assert service.names("TABLES") == []
    else:
        assert service.run("RPUSH t 'b'", "LLEN t") == 2


def test_a_table_that_was_dropped_live_stays_so_until_an_edit_needs_it(start, again):
    playbook = "CREATE TABLE t; CREATE TABLE u ({Size: 3}); RPUSH u 'seed'; LLEN u;"
    (service := start(playbook)).run("DROP TABLE u")
    service = again(service)
    assert service.names("TABLES") == ["t"]
    service = again(service, playbook + deflect("p", "u"))
    assert [service.status("u")[name] for name in ("Size", "Ready")] == [3, 0]


def test_procs_run_in_the_playbooks_order_and_then_in_that_of_their_creation(start, again):
    tables = "CREATE TABLE t; CREATE TABLE a; CREATE TABLE b; CREATE TABLE c;"
    (service := start(tables + deflect("a", "a"))).run(deflect("c", "c"))
    service = again(service, tables + deflect("b", "b") + deflect("a", "a"))
    service.push("t", {})
    assert (service.names("PROCS"), service.run("LLEN b")) == (["b", "a", "c"], 1)
    service.run("DROP PROC b", deflect("b", "b"))
    (service := again(service)).push("t", {})
    assert (service.names("PROCS"), service.run("LLEN a")) == (["a", "c", "b"], 1)


def test_an_edit_may_change_what_alter_cannot(start, again):
    tables = "CREATE TABLE t; CREATE TABLE u;"
    (service := start(tables + "CREATE PROC READ_ONLY p ({Src: 't'})")).run(
        "ALTER PROC p ({PostWaitMs: 0, TimeZone: 'Asia/Tokyo'})"
    )
    service = again(service, tables + "CREATE PROC WRITE_OFFLINE p ({Src: 'u'})")
    assert service.column("SHOW PROCS", "TimeZone") == ["Asia/Tokyo"]
    service.run("RPUSH t 'a'", "RPOP t")
    assert service.run("LLEN t") == 0
    with pytest.raises(UniformError, match="offline"):
        service.push("u", {})


def test_true_is_not_taken_for_1(start, again):
    playbook = "CREATE TABLE t; CREATE TABLE u;"
    playbook += "CREATE PROC DEFLECT_WRITE p ({Src: 't', Dest: 'u', Patch: {n: %s}})"
    (service := again(start(playbook % "1"), playbook % "true")).push("t", {})
    assert service.column("SELECT n FROM u")[0] is True


def test_the_entries_of_a_map_are_merged_one_by_one(start, again):
    playbook = "CREATE TABLE t ({Attributes: {%s}})"
    service = start(playbook % "DelaySeconds: 1, MaximumMessageSize: 2000")
    service.run("ALTER TABLE t ({Attributes: {VisibilityTimeout: 7, DelaySeconds: 2}})")
    service = again(service, playbook % "DelaySeconds: '1'")
    assert service.status("t")["Attributes"] == {"DelaySeconds": "2", "VisibilityTimeout": "7"}


def test_an_edit_that_clashes_with_a_live_change_says_so(start, again):
    (service := start(BOB)).run("ALTER USER bob ({Tables: 'a'})")
    with pytest.raises(UniformError, match="user bob has a live change of Tables"):
        again(service, BOB.replace("read", "admin"))
    service = again(service, BOB.replace("'read'", "'admin', Tables: '*'"))
    assert service.column("SHOW USERS", "Role") == ["admin"]


def test_seeds_go_in_once_whether_a_reload_or_a_start_makes_their_table(start, again):
    playbook = "CREATE TABLE t; RPUSH t 'a';"
    service = again(start(playbook), playbook + "CREATE TABLE u; RPUSH u 'b'")
    service = again(service).restarted()
    assert [service.run(f"LLEN {table}") for table in "tu"] == [1, 1]


def test_a_reload_runs_no_data_statement_again(start):
    service = start(
        "DROP TABLE IF EXISTS t; CREATE TABLE t; RPUSH t 'a'; RPOP t; TRUNCATE t; DELETE FROM t"
    )
    service.push("t", {"n": 1})
    assert service.reloaded().column("SELECT n FROM t") == [1]


def test_a_script_does_the_same_at_every_start(start):
    script = f"""
        DROP TABLE IF EXISTS t; CREATE TABLE t; CREATE TABLE scratch; CREATE TABLE u; TRUNCATE u;
        CREATE PROC READ_ONLY lasting ({{Src: 't'}});
        RPUSH t 'a'; {deflect("p", "scratch")} RPUSH t 'b' 'c'; DROP PROC p;
        START WORKER EXEC_QUERY w ({{Table: 'scratch', ExecQuery: "RPUSH u 'x'", FrequencyMs: 0}});
        SLEEP 100; DROP WORKER w; DROP TABLE scratch; LLEN t; LLEN u;
    """
    assert [start(script).printed[-2:] for _ in range(3)] == [[1, 2]] * 3


def test_a_new_proc_does_not_meet_the_seeds_above_it(start):
    service = start("CREATE TABLE t").restarted(
        "CREATE TABLE u; RPUSH u 'a'; CREATE PROC WRITE_OFFLINE p ({Src: 'u'})"
    )
    assert (service.run("LLEN u"), service.names("PROCS")) == (1, ["p"])


GOOD = """
    CREATE TABLE t ({Size: 5, BufferSize: 2}); CREATE TABLE spare; CREATE TABLE u;
    CREATE INDEX i ({Table: 't', Key: 'id', Unique: true});
    CREATE SERVER REDIS r ({Bind: '127.0.0.1:1'});
"""
EDITED = """
    SET ROLE 'new'; CREATE TABLE t ({Size: 9, BufferSize: 2}); CREATE TABLE u; CREATE TABLE v;
    CREATE INDEX i ({Table: 't', Key: 'other', Unique: true});
    CREATE INDEX j ({Table: 't', Key: 'n'}); CREATE PROC WRITE_OFFLINE off ({Src: 't'});
    CREATE SERVER MYSQL m ({Bind: '127.0.0.1:1'});
"""


@pytest.mark.parametrize(
    ("playbook", "cause"),
    [
        (EDITED + "CREATE TABEL w", "p.uniform:6:8:"),
        (EDITED + "RPUSH nowhere 'a'", "p.uniform:6:7: Table 'nowhere' doesn't exist"),
        (
            EDITED + "CREATE USER a ({Role: 'read', Password: {Env: 'NOT_SET'}})",
            "NOT_SET is not set",
        ),
        (
            EDITED + "CREATE INDEX k ({Table: 't', Key: 'n', Unique: true})",
            "p.uniform:6:1: Duplicate",
        ),
        (EDITED + "CREATE SERVER SQS s ({Bind: '127.0.0.1:2'})", "p.uniform:6:30: cannot listen"),
        (EDITED.replace(", BufferSize: 2", ""), "its buffer still has 1 rows"),
        (
            EDITED
            + "CREATE PROC ENCRYPT_WRITE e ({Src: 'u', EncryptFields: 'n', EncryptKey: 'k'})",
            "proc copy would expose",
        ),
    ],
)
def test_a_bad_playbook_changes_nothing(start, playbook, cause):
    def state():
        topics = ("PLAYBOOK", "INDEXES", "VARIABLES")
        listeners = service.actor_of_catalog()._applier.servers.listeners
        return [service.run(f"SHOW {each}") for each in topics], {
            n: each.bound for n, each in listeners.items()
        }

    service = start(GOOD)
    service.run("CREATE SERVER REDIS live ({Bind: '127.0.0.1:2'})")
    service.run("CREATE PROC MIRROR_WRITE copy ({Src: 'u', Dest: 't'})")
    service.push("t", {"id": 1, "n": 1}, {"id": 2, "n": 1})
    service.run("CREATE PROC BUFFER_CATCH c ({Src: 't'})", "RPUSH t 'a'", "DROP PROC c")
    before, written = state(), service.on_disk["00000001.journal"]
    with pytest.raises(UniformError, match=cause):
        service.reloaded(playbook)
    assert (state(), service.on_disk["00000001.journal"]) == (before, written)
    service.push("spare", {})
    service.push("t", {"other": 1}, {"other": 1})
    with pytest.raises(UniformError, match="Duplicate key"):
        service.push("t", {"id": 1})
    assert "create table v" in service.diff(EDITED)


def test_a_reload_is_one_record_so_a_crash_leaves_all_of_it_or_none(start):
    service = start(GOOD)
    sealed = service.context.journal.sealed
    service.reloaded(EDITED)
    assert service.context.journal.sealed == sealed + 1
    assert sorted(service.column("SHOW INDEXES", "Key")) == ["n", "other"]


def test_diff_lists_what_a_reload_would_do_and_does_none_of_it(start):
    (service := start(GOOD + BOB)).run("ALTER TABLE u ({Silent: true})", "CREATE TABLE live")
    before = service.run("SHOW PLAYBOOK")
    assert sorted(service.diff(EDITED + BOB.replace("two", "secret"))) == [
        'alter index i Key "id" -> "other"',
        "alter table t Size 5 -> 9",
        "alter user bob Password differs",
        "create index j",
        "create proc off",
        "create server m",
        "create table v",
        "create variable role",
        "drop server r",
        "drop table spare",
        "keep table live it is not in the playbook",
        "keep table u Silent true, where the playbook has false",
    ]
    assert service.run("SHOW PLAYBOOK") == before
    assert [each[:4] for each in service.reloaded().diff()] == ["keep"] * 2


def test_a_table_that_the_playbook_drops_again_gets_its_seeds_at_every_start(start):
    script = "CREATE TABLE scratch; RPUSH scratch 'a'; LLEN scratch; DROP TABLE scratch"
    assert [start(script).printed[-2] for _ in range(3)] == [1] * 3


def test_a_table_that_the_playbook_used_to_drop_gets_its_seeds(start, again):
    service = again(start("DROP TABLE IF EXISTS t"), "CREATE TABLE t; RPUSH t 'a'")
    assert service.restarted().run("LLEN t") == 1


@pytest.mark.parametrize("emptying", ["TRUNCATE t", "DROP TABLE t; CREATE TABLE t"])
@pytest.mark.parametrize("earlier", ["", "CREATE INDEX i ({Table: 't', Key: 'n'})"])
def test_a_unique_index_does_not_meet_the_rows_that_are_taken_above_it(start, earlier, emptying):
    (service := start(f"CREATE TABLE t; {earlier}")).push("t", {"n": 1}, {"n": 1})
    service = service.restarted(
        f"CREATE TABLE t; {emptying}; CREATE INDEX i ({{Table: 't', Key: 'n', Unique: true}})"
    )
    service.push("t", {"n": 1})
    with pytest.raises(UniformError, match="Duplicate"):
        service.push("t", {"n": 1})
    assert service.diff() == []


def test_an_index_that_cannot_become_unique_is_called_by_its_name(start, again):
    playbook = "CREATE TABLE t; CREATE INDEX i ({Table: 't', Key: 'n', Unique: %s})"
    (service := start(playbook % "false")).push("t", {"n": 1}, {"n": 1})
    with pytest.raises(UniformError, match=r"for index 'i'$"):
        again(service, playbook % "true")


def test_an_edited_partition_count_takes_effect_and_groups_keep_their_order(start, again):
    playbook = "CREATE TABLE `t.fifo` ({Attributes: {PartitionCount: %d}})"
    service = start(playbook % 1)
    for n, group in enumerate("aabbcd"):
        service.push(
            "`t.fifo`", {"n": n, "MessageGroupId": group, "MessageDeduplicationId": f"{n}"}
        )
    [leased] = service.run("SELECT * FROM `t.fifo` LIMIT 1 LEASE 600000")
    service = again(service, playbook % 4)
    service.audit()
    # The four groups are in one partition each, and the first is blocked.
    assert service.column("SHOW PARTITIONS FROM `t.fifo`", "OpenGroups") == [0, 1, 1, 1]
    assert sorted(service.column("SELECT * FROM `t.fifo` LIMIT 9")) == [2, 3, 4, 5]
    service.run(f"NACK `t.fifo` '{leased['u_receipt']}'")
    assert service.column("SELECT * FROM `t.fifo` LIMIT 9") == [0, 1]
