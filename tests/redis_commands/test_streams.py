"""Streams where Redis cannot be the judge: what is kept, tables, roles and the journal."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest

from tests.backup.conftest import tool
from tests.journal.test_commit_rule import records_in, tables_changed
from tests.redis_commands.raw import Raw, as_dict
from tests.support.process import eventually


class Stream:
    """Entry n has the id n-0."""

    def __init__(self, raw, name):
        self.raw, self.name = raw, name

    def __call__(self, command, *words):
        return self.raw(*command.split(), self.name, *words)

    def add(self, *numbers):
        return self.raw.pipeline(*(("XADD", self.name, n, "n", n) for n in numbers))

    def create(self, group, start="0"):
        return self("XGROUP CREATE", group, start, "MKSTREAM")

    def read(self, group, *options, consumer="c", after=">"):
        found = self.raw(
            "XREADGROUP", "GROUP", group, consumer, *options, "STREAMS", self.name, after
        )
        return [] if found == "*-1" else numbers(found[0][1])

    def kept(self):
        kept = numbers(self("XRANGE", "-", "+"))
        assert self("XLEN") == len(kept)
        return kept

    def pending(self, group):
        found = self("XPENDING", group, "-", "+", 100)
        return [(int(entry[:-2]), consumer, attempts) for entry, consumer, _, attempts in found]


def numbers(entries):
    return [int(entry[:-2]) for entry, _ in entries]


@pytest.fixture
def stream(auto, key, keep):
    return Stream(keep(Raw(auto.resp_port)), key)


def test_an_entry_is_kept_until_every_group_has_acknowledged_it(auto, stream):
    stream.create("a"), stream.create("b"), stream.add(1, 2, 3)
    assert stream.read("a") == stream.read("b") == [1, 2, 3]
    stream("XACK", "a", 1, 2), stream("XACK", "b", 2, 3)
    assert (stream.kept(), stream("XDEL", 2)) == ([1, 3], 0)
    stream.create("late")
    assert stream.read("late") == [1, 3]
    shown = auto.run(f"SHOW GROUPS LIKE '{stream.name}'")
    assert [[*row.values()][1:] for row in shown] == [
        [group, f"{stream.name}/{group}", 1, pending, 0]
        for group, pending in [("a", 1), ("b", 1), ("late", 2)]
    ]


def test_entries_wait_for_a_group_that_wants_them(stream):
    stream.add(1, 2), stream.create("new", "$"), stream.add(3, 4)
    assert stream.read("new", "COUNT", 1) == [3]
    assert (stream("XGROUP DESTROY", "new"), stream.kept()) == (1, [1, 2, 3, 4])
    stream.create("g", 2)
    assert stream("XGROUP SETID", "g", 1) == "+OK"
    assert stream.read("g", "NOACK") == [3, 4, 2]
    assert stream.kept() == [1]


def test_what_the_table_of_differences_says(stream):
    stream.create("g"), stream.add(1, 2, 3, 4, 5, 6), stream.read("g", "COUNT", 3)
    assert (stream("XDEL", 1), stream("XTRIM", "MAXLEN", "~", 4)) == (1, 1)
    assert (stream.pending("g"), stream("XACK", "g", 1)) == ([(3, b"c", 1)], 0)
    assert stream("XGROUP DELCONSUMER", "g", "c") == 1
    assert stream("XCLAIM", "g", "d", 0, 5, "FORCE", "JUSTID") == [b"5-0"]
    group = as_dict(stream("XINFO GROUPS")[0])
    assert (group[b"lag"], group[b"entries-read"]) == (3, 3)
    assert stream("XTRIM", "MINID", "~", 9, "LIMIT", 1) == 1
    assert stream.read("g") == [4, 6]
    assert as_dict(stream("XINFO STREAM"))[b"max-deleted-entry-id"] == b"1-0"
    assert "use XREADGROUP" in stream("XREAD STREAMS", 0)
    assert "not needed" in stream("XGROUP SETID", "g", 0, "ENTRIESREAD", 1)
    assert "replicas" in stream("XCLAIM", "g", "d", 0, 5, "LASTID", 9)


def test_an_entry_is_stored_in_every_group_or_in_none(auto, stream):
    stream.create("roomy"), stream.create("small")
    auto.run(f"ALTER TABLE `{stream.name}/small` ({{Size: 2}})")
    replies = stream.add(1, 2, 3)
    assert (replies[:2], "Table full" in replies[2]) == ([b"1-0", b"2-0"], True)
    assert stream.read("roomy") == stream.read("small", "NOACK") == [1, 2]
    assert stream.add(3) == [b"3-0"]


def test_a_group_that_has_no_room_for_the_backlog_is_not_made(auto, stream):
    stream.add(1, 2, 3)
    auto.run(f"ALTER TABLE {stream.name} ({{Size: 2}})")
    assert "Table full" in stream.create("g")
    assert (stream("XINFO GROUPS"), stream.kept()) == ([], [1, 2, 3])


def test_every_group_gets_every_entry_in_order_while_groups_are_made(auto, key):
    client = auto.redis(protocol=2)

    def produce(_):
        producer = auto.redis()
        return [producer.xadd(key, {"f": "v"}) for _ in range(150)]

    with ThreadPoolExecutor() as pool:
        producing = pool.map(produce, range(3))
        for number, group in enumerate("abc"):
            eventually(lambda number=number: client.xlen(key) > 60 * number)
            client.xgroup_create(key, group, "0")
        added = sorted(chain(*producing), key=lambda each: [*map(int, each.split(b"-"))])
    for group in "abc":
        [(_, entries)] = client.xreadgroup(group, "c", {key: ">"})
        assert [entry for entry, _ in entries] == added
    assert [entry for entry, _ in client.xrevrange(key)] == added[::-1]


def test_sql_sees_a_group_and_can_add_to_it(auto, stream):
    stream.create("g")
    table = f"`{stream.name}/g`"
    stream("XADD", 1, "kind", "mail", "u_id", "mine", "raw", b"\xff")
    [row] = auto.run(f"PEEK * FROM {table} WHERE kind = 'mail'")
    assert [*row.items()][:5] == [
        *[("u_entry", "1-0"), ("u_stream", stream.name), ("kind", "mail")],
        *[("%1:755f6964", "mine"), ("raw", {"$base64": "/w=="})],
    ]
    assert auto.run(f"UPDATE {table} SET kind = 'post'") == 1
    auto.run_words("RPUSH", table[1:-1], '{"n": [1], "u_entry": "1-0"}', "opaque")
    [[_, entries]] = stream.raw("XREADGROUP", "GROUP", "g", "c", "STREAMS", stream.name, ">")
    assert [fields for _, fields in entries] == [
        [b"kind", b"post", b"u_id", b"mine", b"raw", b"\xff"],
        *([b"n", b"[1]"], [b"u_body", b"opaque"]),
    ]
    assert auto.run(f"DELETE FROM {table} WHERE u_state = 'leased' AND kind = 'post'") == 1
    assert stream("XACK", "g", *(entry for entry, _ in entries)) == 2
    assert stream.kept() == []


@pytest.mark.parametrize("claim", ["XAUTOCLAIM", "XCLAIM", "XREADGROUP"])
def test_an_entry_that_is_out_of_attempts_is_a_dead_letter(auto, stream, claim):
    dead = auto.table()
    auto.run(
        f"CREATE TABLE {stream.name} ({{Stream: true, MaxAttempts: 2, DeadLetterTable: '{dead}'}})"
    )
    stream.create("g"), stream.add(1), stream.read("g")
    again = {
        "XAUTOCLAIM": lambda: numbers(stream(claim, "g", "c", 0, 0)[1]),
        "XCLAIM": lambda: numbers(stream(claim, "g", "c", 0, 1)),
        "XREADGROUP": lambda: stream.read("g", after=0),
    }[claim]
    assert (again(), again(), stream.pending("g")) == ([1], [], [])
    [letter] = eventually(lambda: auto.run(f"PEEK * FROM {dead}"))
    assert (letter["u_entry"], letter["u_source"]) == ("1-0", f"{stream.name}/g")
    assert (auto.run(f"REDRIVE {dead}"), stream.read("g")) == (1, [1])


def test_an_entry_is_delivered_again_after_the_pending_timeout(auto, stream):
    auto.run(f"CREATE TABLE {stream.name} ({{Stream: true, PendingTimeoutMs: 200}})")
    stream.create("g"), stream.add(1), stream.read("g")
    auto.run(f"ALTER TABLE `{stream.name}/g` ({{PendingTimeoutMs: 0}})")
    assert stream.read("g", "BLOCK", 0, consumer="d") == [1]
    assert stream.pending("g") == [(1, b"d", 2)]


def test_no_command_gets_round_the_procs_of_a_group(auto, stream):
    stream.create("g")
    table = f"{stream.name}/g"
    options = f"Src: '{table}', EncryptKey: 'k', EncryptFields: 'card'"
    auto.run(f"CREATE PROC ENCRYPT_ON_READ {stream.name} ({{{options}}})")
    stream("XADD", 1, "card", "4111")
    assert "repeated" in stream("XADD", 2, "card", "1", "card", "4111")
    replies = [
        stream.raw("XREADGROUP", "GROUP", "g", "c", "STREAMS", stream.name, after) for after in ">0"
    ]
    replies += [stream("XCLAIM", "g", "d", 0, 1), stream("XAUTOCLAIM", "g", "d", 0, 0)]
    replies += [stream("XRANGE", "-", "+"), stream("XINFO STREAM"), stream("XINFO STREAM", "FULL")]
    for reply in map(str, replies):
        assert ("card" in reply, "b'4111'" in reply) == (True, False)
    assert "in the clear" in stream.create("other", "$")
    assert "has procs" in stream("XGROUP DESTROY", "g")
    assert (stream("XACK", "g", 1), stream.kept()) == (1, [])


def test_write_procs_and_workers_work_on_a_group(auto, stream):
    stream.create("a"), stream.create("b")
    copies, done = auto.table(), auto.table()
    auto.run(f"CREATE PROC MIRROR_WRITE {copies} ({{Src: '{stream.name}/a', Dest: '{copies}'}})")
    query = f"INSERT INTO {done} (n) VALUES (${{n}})"
    options = {"Table": f"{stream.name}/b", "ExecQuery": query, "FrequencyMs": 0}
    auto.run(f"START WORKER EXEC_QUERY {done} ({json.dumps(options)})")
    stream.add(1)
    assert auto.run(f"SELECT n FROM {copies}") == [{"n": "1"}]
    assert auto.run(f"SELECT n FROM {done} WAIT 20000") == [{"n": "1"}]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("INSERT INTO s (n) VALUES (1)", "wrong kind"),
        ("REDRIVE t TO s", "wrong kind"),
        ("CREATE PROC MIRROR_WRITE p ({Src: 't', Dest: 's'})", "is a stream"),
        ("CREATE PROC WRITE_OFFLINE p ({Src: 's'})", "is a stream"),
        ("ALTER TABLE t ({MaxAttempts: 1, DeadLetterTable: 's'})", "is a stream"),
        ("CREATE PROC DEFLECT_READ p ({Src: 's/g', Dest: 't'})", "only its own entries"),
        ("CREATE TABLE other ({GroupOf: 's'})", "`s/GROUP`"),
        ("CREATE TABLE `t/g` ({GroupOf: 't'})", "must name a Stream"),
        ("CREATE TABLE u ({PendingTimeoutMs: 1})", "is for a Stream"),
        ("ALTER TABLE t ({Stream: true})", "cannot be changed"),
        ("UPDATE `s/g` SET u_entry = '1-1'", "cannot be set"),
        ("DROP TABLE s", "by its group"),
    ],
)
def test_what_would_bypass_a_stream_is_refused(db, statement, cause):
    db.run("CREATE TABLE s ({Stream: true})", "CREATE TABLE `s/g` ({GroupOf: 's'})")
    db.push("t", {"n": 1})
    with pytest.raises(Exception, match=cause):
        db.run(statement)
    assert db.status("t")["Ready"] == 1


def test_stream_commands_cannot_follow_begin(stream):
    stream.create("g"), stream.add(1), stream.raw("BEGIN")
    for command in "XADD {} * f v", "XREADGROUP GROUP g c STREAMS {} >", "XACK {} g 1":
        assert "use MULTI" in stream.raw(*command.format(stream.name).split())
    assert "use MULTI" in stream("RPOPLPUSH", "other")


def test_a_blocked_reader_is_told_that_its_group_has_gone(auto, stream, keep):
    stream.create("g")
    reader = keep(Raw(auto.resp_port))
    reader.send(("XREADGROUP", "GROUP", "g", "c", "BLOCK", 0, "STREAMS", stream.name, ">"))
    auto.await_waiters(f"{stream.name}/g", 1)
    assert stream("DEL") == 1
    assert reader.read().startswith("-NOGROUP")
    assert auto.run(f"SHOW TABLES LIKE '{stream.name}%'") == []


def test_entries_that_noack_never_sent_return(auto, stream):
    stream.create("g")
    for n in range(1, 21):
        stream("XADD", n, "f", "x" * 1_000_000)
    reader = Raw(auto.resp_port)
    reader.send(("XREADGROUP", "GROUP", "g", "c", "NOACK", "STREAMS", stream.name, ">"))
    eventually(lambda: stream("XLEN") == 0)
    reader.close()
    eventually(lambda: stream("XLEN") == 20)
    assert (stream.pending("g"), stream.read("g", "COUNT", 1)) == ([], [1])


def test_idle_consumers_make_room_for_new_ones(auto, stream):
    stream.create("g"), stream.add(1), stream.read("g", consumer="busy")
    stream.raw.pipeline(*(("XGROUP", "CREATECONSUMER", stream.name, "g", n) for n in range(10_001)))
    names = {as_dict(each)[b"name"] for each in stream("XINFO CONSUMERS", "g")}
    assert (len(names), b"busy" in names, b"10000" in names) == (10_000, True, True)
    assert "255 bytes" in stream("XGROUP CREATECONSUMER", "g", "x" * 256)


def test_roles(launch_auto, keep):
    roles = "write", "peek", "read", "readwrite"
    users = [f"CREATE USER {r} ({{Password: 'p', Role: '{r}', Tables: 's'}});" for r in roles]
    playbook = """
        CREATE USER root ({Password: 'p', Role: 'admin'});
        CREATE TABLE s ({Stream: true}); CREATE TABLE `s/g` ({GroupOf: 's'});
        CREATE TABLE t ({Stream: true}); CREATE TABLE `t/g` ({GroupOf: 't'});
    """
    server = launch_auto(playbook + "".join(users), login=("root", "p"))
    allowed = {
        "XLEN s": roles,
        "XADD s * f v": ("write", "readwrite"),
        **dict.fromkeys(("XRANGE s - +", "XPENDING s g", "XPENDING s g - + 1"), roles[1:]),
        **dict.fromkeys(("XINFO STREAM s FULL", "XINFO CONSUMERS s g"), roles[1:]),
        **dict.fromkeys(("XREADGROUP GROUP g c STREAMS s >", "XACK s g 1"), roles[2:]),
        **dict.fromkeys(("XREADGROUP GROUP g c STREAMS s 0", "XCLAIM s g c 0 1"), roles[2:]),
        **dict.fromkeys(("XAUTOCLAIM s g c 0 0", "XGROUP DELCONSUMER s g c"), roles[2:]),
        **dict.fromkeys(("XADD s MAXLEN 9 * f v", "XDEL s 1", "XTRIM s MAXLEN 9"), roles[3:]),
        **dict.fromkeys(("XGROUP CREATE s h 0", "XGROUP SETID s h $", "DEL s"), roles[3:]),
        "XGROUP DESTROY s g": (),
    }
    for role in roles:
        (raw := keep(Raw(server.resp_port)))("AUTH", role, "p")
        for command, who in allowed.items():
            reply = str(raw(*command.split()))
            assert reply.startswith("-NOPERM") if role not in who else reply[0] != "-", command
            assert raw(*(command + " ").replace(" s ", " t ").split()).startswith("-NOPERM")
        assert {json.loads(row)["Stream"] for row in raw("SHOW GROUPS")} == {"s"}
    assert [table["Name"] for table in server.run("SHOW TABLES")] == ["s", "s/g", "t", "t/g"]


def in_use(raw):
    """A stream with something of every kind that must be kept."""
    stream = Stream(raw, "s")
    stream.add(1), stream.create("a", "$"), stream.create("b", "$"), stream.add(2, 3, 4, 5, 9)
    stream.read("a", "COUNT", 3), stream("XACK", "a", 4), stream("XDEL", 9)
    stream("XCLAIM", "a", b"\xff", 0, 3, "IDLE", 600_000), stream("XGROUP CREATECONSUMER", "b", "x")
    return stream


def check_in_use(raw):
    stream = Stream(raw, "s")
    assert stream.pending("a") == [(2, b"c", 1), (3, b"\xff", 2)]
    assert numbers(stream("XAUTOCLAIM", "a", "d", 500_000, 0)[1]) == [3]
    groups = [as_dict(each) for each in stream("XINFO GROUPS")]
    assert [(g[b"last-delivered-id"], g[b"consumers"]) for g in groups] == [
        (b"4-0", 3),
        (b"1-0", 1),
    ]
    facts = as_dict(stream("XINFO STREAM"))
    assert (facts[b"entries-added"], facts[b"max-deleted-entry-id"]) == (6, b"9-0")
    assert "smaller" in stream.add(9)[0]
    assert (stream.kept(), stream.read("a")) == ([1, 2, 3, 4, 5], [5])
    assert stream.read("b") == [2, 3, 4, 5]


def test_everything_survives_a_crash(launch_auto, keep):
    server = launch_auto()
    in_use(keep(Raw(server.resp_port)))
    server.crash_and_restart()
    check_in_use(keep(Raw(server.resp_port)))


def test_everything_is_in_a_backup(launch_auto, keep, tmp_path):
    server = launch_auto()
    in_use(keep(Raw(server.resp_port)))
    assert tool(tmp_path, "backup", "copy")[0] == 0
    server.kill()
    (tmp_path / "uniform-data/test").rename(tmp_path / "old")
    (tmp_path / "copy").rename(tmp_path / "uniform-data/test")
    server.start()
    check_in_use(keep(Raw(server.resp_port)))


def test_an_export_has_pending_entries_as_ready_ones(launch_auto, keep, tmp_path):
    server = launch_auto()
    stream = in_use(keep(Raw(server.resp_port)))
    export = tool(tmp_path, "export")[1]
    stream("XTRIM", "MAXLEN", 0)
    assert tool(tmp_path, "import", "-", given=export)[0] == 0
    assert (stream.kept(), stream.read("a")) == ([1, 2, 3, 4, 5], [2, 3, 5])


def test_what_touches_several_tables_is_one_record(launch_auto, keep, tmp_path):
    server = launch_auto()
    stream = Stream(keep(Raw(server.resp_port)), "s")
    stream.add(*range(1, 3000)), stream.create("a"), stream.create("b"), stream.read("a")
    stream.raw.pipeline(["MULTI"], ("XACK", "s", "a", 1), ("XADD", "next", 1, "f", "v"), ["EXEC"])
    stream.add(3000), stream("XDEL", 2)
    server.kill()
    changed = [tables_changed(each) for each in records_in(tmp_path) if each.changes]
    assert changed[-6:] == [{0, 1, 2}, {0, 3}, {2}, {0, 2, 4}, {1, 2, 3}, {1, 2, 3}]


def test_each_of_a_run_of_xadds_is_refused_on_its_own_when_the_group_fills(auto, stream):
    stream.create("g")
    auto.run(f"ALTER TABLE `{stream.name}/g` ({{Size: 3}})")
    ids = stream.raw.pipeline(*(("XADD", stream.name, "*", "n", n) for n in range(5)))
    assert [str(each)[:15] for each in ids[3:]] == ["-ERR Table full"] * 2
    assert stream("XRANGE", "-", "+") == [[ids[n], [b"n", b"%d" % n]] for n in range(3)]
