"""Lists and keys where Redis cannot be the judge: beside procs, roles, limits and the journal."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.backup.local import exported, imported
from tests.journal.test_commit_rule import records_in, tables_changed
from tests.redis_commands.raw import Raw
from tests.redis_commands.test_differential import VALUES
from tests.support.local import Job, Local
from tests.support.process import eventually
from uniform.grammar.statements import Insert, Range


@pytest.fixture
def raw(auto, keep):
    return keep(Raw(auto.resp_port))


def is_blocked(server, count=1):
    return server.redis().info("clients")["blocked_clients"] == count


def test_without_auto_create_a_missing_table_is_an_error(server, keep):
    raw = keep(Raw(server.resp_port))
    for words in ("RPUSH no a", "LPOP no", "LLEN no", "BLPOP no 1", "XADD no * f v", "LREM no 0 a"):
        assert "Table 'no' doesn't exist" in raw(*words.split())
    assert "AutoCreate" in raw("XGROUP", "CREATE", "no", "g", "$", "MKSTREAM")
    assert raw.pipeline(("EXISTS", "no"), ("DEL", "no"), ("TYPE", "no")) == [0, 0, "+none"]


def test_reading_makes_no_table_and_a_statement_still_needs_one(auto, raw, key):
    assert raw.pipeline(*[("LPOP", key)] * 2, ("LLEN", key), ("RPUSHX", key, "a")) == [
        *("$-1", "$-1", 0, 0)
    ]
    assert "doesn't exist" in raw(f"SELECT * FROM {key}")
    assert "doesn't exist" in raw(f"INSERT INTO {key} (n) VALUES (1)")
    assert auto.run(f"SHOW TABLES LIKE '{key}'") == []


def test_a_pipeline_that_makes_its_table_keeps_its_order(raw, key):
    commands = [("LPOP", key), *(("RPUSH", key, n) for n in range(3)), ("LPOP", key)]
    assert raw.pipeline(*commands) == ["$-1", 1, 2, 3, b"0"]


@pytest.mark.parametrize("command", ["BLPOP other {} 0", "BLMOVE {0} {0}:to LEFT RIGHT 0"])
def test_a_blocking_command_waits_for_its_table_even_through_a_drop(auto, raw, key, command):
    raw.send(command.format(key).split())
    eventually(lambda: is_blocked(auto))
    auto.run(f"CREATE TABLE {key}")
    auto.await_waiters(key, 1)
    auto.run(f"DROP TABLE {key}")
    auto.run_words("RPUSH", key, "job")
    assert raw.read() in (b"job", [key.encode(), b"job"])


def test_tables_are_made_with_the_options_given_and_survive_a_crash(launch_auto):
    server = launch_auto(options='"AutoCreate": {"Size": 2}')
    server.run_words("RPUSH", "a b:c", ' {"n": 1} ', "x")
    server.crash_and_restart()
    with pytest.raises(redis.ResponseError, match="Table full"):
        server.run_words("RPUSH", "a b:c", "y")
    [row] = server.run("PEEK n, u_id FROM `a b:c` LIMIT 1")
    assert (row["n"], len(row["u_id"])) == (1, 36)
    assert server.run_words("LPOP", "a b:c") == b' {"n": 1} '
    assert server.run("EXPLAIN RELOAD") == []


@pytest.mark.parametrize("option", ['{"Sise": 1}', '{"Stream": true}', "5"])
def test_a_bad_auto_create_is_refused(server, option):
    with pytest.raises(redis.ResponseError, match=r"Sise|AutoCreate"):
        server.run(f'ALTER SERVER r ({{"AutoCreate": {option}}})')


@pytest.mark.parametrize("name", [b"@t", b"$t", b"t.fifo", b"", b"a\nb", b"\xff", b"x" * 256])
def test_a_key_that_cannot_be_a_table_is_refused(raw, name):
    assert "printable characters" in raw("RPUSH", name, "a")


def test_at_the_limit_only_empty_unused_lists_make_room(launch_auto, keep):
    server = launch_auto(options='"AutoCreate": true, "MaxAutoTables": 4')
    raw = keep(Raw(server.resp_port))
    for name in ("full", "indexed", "awaited", "altered"):
        raw("RPUSH", name, "a")
    raw.pipeline(("LPOP", "indexed"), ("LPOP", "awaited"), ("LPOP", "altered"))
    server.run("CREATE INDEX i ({Table: 'indexed', Key: 'n'})")
    server.run("ALTER TABLE altered ({Size: 5})")
    keep(Raw(server.resp_port)).send(("BLPOP", "awaited", 0))
    server.await_waiters("awaited", 1)
    assert raw("RPUSH", "delayed", '{"u_delay_ms": 99999}') == 1
    assert "MaxAutoTables" in raw("RPUSH", "more", "a")
    assert "MaxAutoTables" in raw.pipeline(("MULTI",), ("RPUSH", "more", "a"), ("EXEC",))[2][0]
    assert (raw("LPOP", "full"), raw("RPUSH", "more", "a")) == (b"a", 1)
    names = {table["Name"] for table in server.run("SHOW TABLES")}
    assert names == {"indexed", "awaited", "altered", "delayed", "more"}


def test_no_push_is_lost_while_lists_are_dropped_to_make_room(launch_auto):
    server = launch_auto(options='"AutoCreate": true, "MaxAutoTables": 5')

    def use_lists(number):
        client = server.redis()
        for n in range(120):
            name = f"{number}:{n % 3}"
            assert client.rpush(name, n) == 1
            assert client.lpop(name) == b"%d" % n

    with ThreadPoolExecutor() as pool:
        list(pool.map(use_lists, range(4)))


def test_roles_hold_for_keys_that_do_not_exist_yet(launch_auto, keep):
    users = "".join(
        f"CREATE USER {role} ({{Password: 'p', Role: '{role}', Tables: 'mine*'}});"
        for role in ("write", "read", "peek")
    )
    admin = "CREATE USER root ({Password: 'p', Role: 'admin'});"
    server = launch_auto(admin + users, login=("root", "p"))
    server.run_words("RPUSH", "theirs", "a")
    write, read, peek = clients = [keep(Raw(server.resp_port)) for _ in range(3)]
    for client, role in zip(clients, ("write", "read", "peek")):
        client("AUTH", role, "p")
    assert write("RPUSH", "mine", "a") == 1
    assert (read("LPOP", "mine2"), peek("LPOS", "mine", "a")) == ("$-1", 0)
    assert [write("KEYS", "*"), write("DBSIZE"), write("SCAN", 0)[1]] == [[b"mine"], 1, [b"mine"]]
    refused = [
        *[(write, "RPUSH other a"), (write, "LPOP mine2"), (write, "LINDEX mine 0")],
        *[(write, "EXISTS mine theirs"), (write, "LMOVE mine mine2 LEFT LEFT")],
        *[(read, "RPUSH mine2 a"), (read, "LPOP other"), (read, "BLPOP other 1")],
        *[(read, "DEL mine"), (read, "LREM mine 0 a"), (read, "RPOPLPUSH mine mine2")],
        *[(peek, "LMPOP 1 mine LEFT"), (peek, "RPUSHX mine a"), (peek, "UNLINK mine2")],
    ]
    for client, command in refused:
        assert client(*command.split()).startswith("-NOPERM"), command
        assert "NOPERM" in str(client.pipeline(["MULTI"], command.split(), ["EXEC"])[2]), command
    assert [table["Name"] for table in server.run("SHOW TABLES")] == ["mine", "theirs"]


def test_exact_holds_through_procs_and_transactions(auto, raw, key):
    raw("RPUSH", key, *VALUES, *VALUES)
    raw("BEGIN")
    assert [raw("LPOP", key) for _ in VALUES] == VALUES
    raw("COMMIT")
    auto.run(f"CREATE PROC LONG_POLL {key} ({{Src: '{key}', WaitMs: 1}})")
    assert raw("LRANGE", key, 0, -1) == VALUES
    assert [raw("LMOVE", key, key + "2", "LEFT", "RIGHT") for _ in VALUES] == VALUES
    assert raw("LPOP", key + "2", 100) == VALUES


def test_exact_holds_through_an_export(tmp_path):
    for db in (source := Local()), (dest := Local()):
        db.run("CREATE TABLE t ({Exact: true})")
    source.execute(Insert("t", VALUES))
    export = exported(source, tmp_path)
    assert imported(dest, tmp_path, export) == len(VALUES)
    job = Job(dest.session, dest.session.run(Range("t", 0, -1)))
    dest.advance()
    assert job.outcomes[0].rows == VALUES
    assert dest.run("PEEK * FROM t") == source.run("PEEK * FROM t")
    edited = export.replace(b'"row":{"n": 1,', b'"row":{"n": 2,')
    assert "`pushed` and `row` differ" in imported(dest, tmp_path, edited, appends=True)


def test_the_pattern_works_on_tables_that_are_not_exact(server, keep):
    raw, jobs, working = keep(Raw(server.resp_port)), server.table(), server.table()
    raw("RPUSH", jobs, '{"n":1,"u_delay_ms":1}', '{"n":2}')
    eventually(lambda: raw("LLEN", jobs) == 2)
    first, second = (raw("LMOVE", jobs, working, "LEFT", "RIGHT") for _ in range(2))
    assert raw("LRANGE", working, 0, -1) == [first, second]
    assert "u_id" in json.loads(first)
    assert (raw("LREM", working, 1, second), raw("LREM", working, 1, '{"n":2}')) == (1, 1)


@pytest.mark.parametrize("has_read_proc", [False, True])
def test_a_row_that_is_refused_stays_first_and_untried(auto, raw, key, has_read_proc):
    full = auto.table(Size=1)
    raw.pipeline(("RPUSH", full, "x"), ("RPUSH", key, "a", "b"))
    if has_read_proc:
        auto.run(f"CREATE PROC LONG_POLL {key} ({{Src: '{key}', WaitMs: 1}})")
    assert "Table full" in raw("BLMOVE", key, full, "LEFT", "RIGHT", 0)
    [row] = auto.run(f"SELECT * FROM {key} LIMIT 1 LEASE 1000")
    assert (row["u_body"], row["u_attempt"]) == ("YQ==", 1)


def test_a_move_passes_the_procs_of_both_tables(auto, raw, key):
    source, dest = auto.table(Exact=True), auto.table()
    for kind, table in ("ENCRYPT_WRITE", source), ("DECRYPT_ON_READ", source):
        how = "Encrypt" if kind.startswith("EN") else "Decrypt"
        options = f"Src: '{table}', {how}Key: 'k', {how}Fields: 'card'"
        auto.run(f"CREATE PROC {kind} {key}{how} ({{{options}}})")
    auto.run(f"CREATE PROC GZIP_WRITE {key} ({{Src: '{dest}', GzipFields: 'card'}})")
    raw("RPUSH", source, '{"card":"4111"}')
    for command in ("LREM", source, 0, "a"), ("LPOS", source, "a"), ("DEL", source):
        assert "read procs" in raw(*command)
    assert raw("RPOPLPUSH", source, dest) == b'{"card":"4111"}'
    assert json.loads(raw("LPOP", dest))["card"].startswith("H4sI")


def test_blocked_moves_are_served_oldest_first_and_one_that_hung_up_takes_nothing(auto, raw, key):
    auto.run(f"CREATE TABLE {key}")
    clients = [Raw(auto.resp_port) for _ in range(3)]
    for number, client in enumerate(clients):
        client.send(("BLMOVE", key, f"{key}:{number}", "LEFT", "RIGHT", 0))
        auto.await_waiters(key, number + 1)
    clients[0].close()
    raw("RPUSH", key, "a", "b", "c")
    assert [client.read() for client in clients[1:]] == [b"a", b"b"]
    assert raw("LRANGE", key, 0, -1) == [b"c"]
    for client in clients:
        client.close()


def test_a_move_and_a_transaction_of_moves_are_each_one_record(launch_auto, tmp_path, keep):
    server = launch_auto("CREATE TABLE a; CREATE TABLE b; CREATE TABLE c;")
    raw = keep(Raw(server.resp_port))
    raw("RPUSH", "a", "x")
    raw("LMOVE", "a", "b", "LEFT", "RIGHT")
    raw.pipeline(["MULTI"], ("RPOPLPUSH", "b", "c"), ("RPOPLPUSH", "c", "a"), ["EXEC"])
    server.kill()
    changed = [tables_changed(each) for each in records_in(tmp_path) if each.changes]
    assert changed[-2:] == [{1, 2}, {1, 2, 3}]


@pytest.mark.parametrize("has_write_proc", [False, True])
def test_draining_by_lrange_and_del_loses_nothing(auto, key, has_write_proc):
    auto.run(f"CREATE TABLE {key} ({{Size: 9999}})")
    if has_write_proc:
        auto.run(f"CREATE PROC WRITE_OFFLINE {key} ({{Src: '{key}', CaseQuery: 'n = 1'}})")
    auto.push(key, {"u_delay_ms": 10**7})
    producer, consumer, drained = auto.redis(), auto.redis(), []
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(lambda: [producer.rpush(key, n) for n in range(400)])
        while not pushing.done() or consumer.llen(key):
            drained += consumer.pipeline().lrange(key, 0, -1).delete(key).execute()[0]
    assert list(map(int, drained)) == list(range(400))
    assert auto.status(key)["Delayed"] == 1


@pytest.mark.parametrize("command", ["LTRIM k 0 1", "LSET k 0 a", "LINSERT k BEFORE a b"])
def test_a_command_that_goes_by_an_end_is_refused_with_its_transaction(raw, key, command):
    replies = raw.pipeline(["MULTI"], ("RPUSH", key, "a"), command.split(), ["EXEC"])
    assert "first in, first out" in replies[2]
    assert (replies[3][:10], raw("LLEN", key)) == ("-EXECABORT", 0)


def test_scan_gives_each_key_once_while_others_come_and_go(auto, key):
    client, seen = auto.redis(), []
    for n in range(25):
        client.rpush(f"{key}:{n}", "a")
    client.xadd(f"{key}:s", {"f": "v"})
    for name in client.scan_iter(f"{key}:*", count=4, _type="list"):
        seen.append(name)
        auto.run(f"DROP TABLE `{name.decode()}`")
    assert seen == [f"{key}:{n}".encode() for n in range(25)]


def test_time_and_info_tell_the_truth(launch_auto):
    client = launch_auto().redis()
    client.rpush("a", "x" * 10_000)
    before = client.info()
    assert (before["db0"]["keys"], before["connected_clients"]) == (1, 1)
    assert 10_000 < before["used_memory"] < 11_000 < before["used_memory_rss"]
    assert (
        client.info("stats")["total_commands_processed"] == before["total_commands_processed"] + 1
    )
    seconds, microseconds = client.time()
    assert abs(seconds + microseconds / 1e6 - time.time()) < 60
