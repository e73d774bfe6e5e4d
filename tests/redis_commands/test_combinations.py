"""Lists and streams where they meet deduplication, procs, limits and each other."""

import pytest

from tests.redis_commands.raw import Raw
from tests.support.process import UNIFORM, eventually
from tests.support.wire import resp


@pytest.fixture
def start(launch_auto, keep):
    """Gives a server, and a function that sends it a line of words."""

    def start(*playbook, **how):
        server = launch_auto(*playbook, **how)
        raw = keep(Raw(server.resp_port))
        return server, lambda line: raw(*line.split())

    return start


def ids(entries):
    return [entry.decode() for entry, _ in entries]


def fill(raw, count, value="v"):
    replies = []
    for first in range(1, count, 500):
        replies += raw.pipeline(*(("XADD", "s", n, "f", value) for n in range(first, first + 500)))
    return replies


@pytest.mark.parametrize("moves", [["q q"], ["q working", "working q"]])
@pytest.mark.parametrize("table", ["q", "q.fifo"])
def test_a_move_to_a_table_that_drops_duplicates_loses_nothing(start, table, moves):
    _, send = start("CREATE TABLE q ({DedupKey: 'id'}); CREATE TABLE `q.fifo`;")
    send(f'RPUSH {table} {{"id":1,"MessageGroupId":"g","MessageDeduplicationId":"1"}}')
    for move in moves:
        send("RPOPLPUSH " + move.replace("q", table))
    assert send(f"LLEN {table}") + send("LLEN working") == 1


def test_a_new_group_does_not_get_round_an_encrypting_proc(start):
    _, send = start(
        """
        CREATE USER root ({Password: 'p', Role: 'admin'});
        CREATE USER app ({Password: 'p', Role: 'readwrite', Tables: 's'});
        CREATE TABLE s ({Stream: true}); CREATE TABLE `s/g` ({GroupOf: 's'});
        CREATE PROC ENCRYPT_ON_READ e ({Src: 's/g', EncryptKey: 'k', EncryptFields: 'card'});
        """,
        login=("root", "p"),
    )
    send("AUTH app p"), send("XGROUP CREATE s mine $"), send("XADD s 1 card 4111")
    assert "b'4111'" not in str(send("XRANGE s - +"))
    assert len(send("XINFO GROUPS s")) == 1


def test_rows_that_were_never_sent_return_though_their_list_made_room(start, keep):
    server, send = start(options='"AutoCreate": true, "MaxAutoTables": 1')
    keep(Raw(server.resp_port))("RPUSH", "a", *[b"x" * 8_000_000] * 3)
    (reader := server.socket()).sendall(resp("LPOP", "a", "3"))
    eventually(lambda: send("LLEN a") == 0)
    send("RPUSH b x")
    reader.close()
    eventually(lambda: send("LLEN a") == 3)


def test_a_row_from_another_stream_does_not_take_the_id_of_an_entry(start):
    server, send = start()
    for group in "a g", "b g", "b h":
        send(f"XGROUP CREATE {group} 0 MKSTREAM")
    server.run("CREATE PROC MIRROR_WRITE m ({Src: 'a/g', Dest: 'b/g'})")
    send("XADD b 1 from b"), send("XREADGROUP GROUP g c NOACK STREAMS b >")
    send("XADD a 1 from a")
    [(_, [(mirrored, _)])] = send("XREADGROUP GROUP g c STREAMS b >")
    send(f"XDEL b {mirrored.decode()}")
    assert send("XREADGROUP GROUP h c STREAMS b >") == [[b"b", [[b"1-0", [b"from", b"b"]]]]]


def test_a_row_from_another_stream_does_not_move_the_last_id(start):
    server, send = start()
    send("XGROUP CREATE a g 0 MKSTREAM"), send("XGROUP CREATE b g 0 MKSTREAM")
    server.run("CREATE PROC MIRROR_WRITE m ({Src: 'a/g', Dest: 'b/g'})")
    send("XADD a 50 f v")
    assert send("XADD b 1 f v") == b"1-0"


def test_the_last_group_hands_back_the_entries_that_sql_added(start):
    server, send = start()
    send("XGROUP CREATE s g 0 MKSTREAM")
    server.run("INSERT INTO `s/g` (job) VALUES (1)")
    send("XGROUP DESTROY s g")
    send("XGROUP CREATE s h 0")
    assert send("XREADGROUP GROUP h c STREAMS s >")[0][1][0][1] == [b"job", b"1"]


def test_a_del_that_is_refused_removes_nothing(start):
    server, send = start("CREATE TABLE audit;")
    send("XGROUP CREATE s a 0 MKSTREAM"), send("XGROUP CREATE s b 0"), send("XADD s 1 f v")
    server.run("CREATE PROC MIRROR_WRITE m ({Src: 's/b', Dest: 'audit'})")
    assert "in use" in send("DEL s")
    assert [group[-1] for group in send("XINFO GROUPS s")] == [1, 1]


def test_a_backlog_that_fills_memory_can_be_given_to_its_first_group(start, keep):
    server, send = start(command=(UNIFORM, "--max-memory", "200M"))
    assert "OOM" in str(fill(keep(Raw(server.resp_port)), 2000, "v" * 120_000))
    assert send("XGROUP CREATE s g 0") == "+OK"


@pytest.mark.parametrize(
    "read",
    ["XRANGE s - +", "XREADGROUP GROUP g c STREAMS s 0", "XCLAIM s g c 0 1", "RPOPLPUSH q q"],
)
def test_no_read_in_a_transaction_takes_its_replies_past_the_memory_limit(start, keep, read):
    server, send = start(command=(UNIFORM, "--max-memory", "200M"))
    send(f"XADD s 1 f {'v' * 500_000}"), send(f"RPUSH q {'v' * 500_000}")
    send("XGROUP CREATE s g 0"), send("XREADGROUP GROUP g c STREAMS s >")
    writes = ("XADD", "s", 2, "f", "v"), ("RPUSHX", "q", "v")
    queued = [("MULTI",), *[read.split()] * 500, *writes, ("EXEC",)]
    *reads, added, pushed = keep(Raw(server.resp_port)).pipeline(*queued)[-1]
    refused = sum(isinstance(each, str) and "Out of memory" in each for each in reads)
    assert (300 < refused < 490, added, pushed) == (True, b"2-0", 2)


@pytest.mark.parametrize("read", ["KEYS *", "SCAN 0 COUNT 999", "LPOS q v COUNT 0"])
def test_names_and_positions_count_among_a_transactions_replies(start, keep, read):
    server, send = start(command=(UNIFORM, "--max-memory", "200M"))
    send(f"RPUSH q {'v' * 500_000} v")
    queued = [("MULTI",), *[("LINDEX", "q", 0)] * 200, read.split(), ("EXEC",)]
    assert "Out of memory" in keep(Raw(server.resp_port)).pipeline(*queued)[-1][-1]


def test_an_empty_history_means_that_nothing_is_pending(start):
    options = "Stream: true, MaxAttempts: 2, DeadLetterTable: 'dead'"
    _, send = start(f"CREATE TABLE dead; CREATE TABLE s ({{{options}}});")
    send("XGROUP CREATE s g 0")
    for n in range(1, 12):
        send(f"XADD s {n} f v")
    for read in "COUNT 10 STREAMS s >", "STREAMS s 0", "STREAMS s >":
        send(f"XREADGROUP GROUP g c {read}")
    assert ids(send("XREADGROUP GROUP g c COUNT 1 STREAMS s 0")[0][1]) == ["11-0"]


@pytest.fixture
def with_proc(start):
    """A group with 1-0 pending and 2-0 unread, and then a proc."""

    def with_proc(kind, options=""):
        server, send = start("CREATE TABLE audit;")
        send("XGROUP CREATE s g 0 MKSTREAM"), send("XADD s 1 f v"), send("XADD s 2 f v")
        send("XREADGROUP GROUP g c COUNT 1 STREAMS s >")
        server.run(f"CREATE PROC {kind} p ({{Src: 's/g'{options}}})")
        return send

    return with_proc


def test_a_claim_that_is_refused_uses_no_attempt(with_proc):
    send = with_proc("READ_OFFLINE")
    assert "offline" in send("XAUTOCLAIM s g d 0 0")
    [(_, consumer, _, attempts)] = send("XPENDING s g - + 9")
    assert (consumer, attempts) == (b"c", 1)


def test_a_claim_takes_nothing_from_a_read_only_group(with_proc):
    send = with_proc("READ_ONLY")
    send("XCLAIM s g d 0 2 FORCE"), send("XACK s g 2")
    assert send("XLEN s") == 2


def test_a_move_from_a_read_only_table_names_the_cause(start):
    _, send = start("CREATE TABLE t; CREATE PROC READ_ONLY p ({Src: 't'});")
    send("RPUSH t a")
    assert "READ_ONLY" in send("LMOVE t u LEFT RIGHT")


def test_a_push_in_multi_makes_its_list_at_the_limit(start):
    _, send = start(options='"AutoCreate": true, "MaxAutoTables": 2')
    for line in "RPUSH a x", "RPUSH z x", "DEL a z", "MULTI", "RPUSH a x", "RPUSH b x":
        send(line)
    assert send("EXEC") == [1, 1]


def test_a_push_in_multi_makes_a_list_where_a_stream_was_deleted(start):
    _, send = start()
    for line in "XADD k 1 f v", "MULTI", "DEL k", "RPUSH k x":
        send(line)
    assert send("EXEC") == [1, 1]


def test_a_blocked_reader_is_told_which_stream_has_gone(start, keep):
    server, send = start()
    send("XGROUP CREATE s g 0 MKSTREAM"), send("XGROUP CREATE t g 0 MKSTREAM")
    (reader := keep(Raw(server.resp_port))).send(
        ["XREADGROUP", "GROUP", "g", "c", "BLOCK", 0, "STREAMS", "s", "t", ">", ">"]
    )
    server.await_waiters("t/g", 1)
    send("XGROUP DESTROY s g")
    assert reader.read().startswith("-NOGROUP No such key 's'")


def test_a_move_that_procs_would_have_dropped_is_refused(start):
    _, send = start(
        "CREATE TABLE q ({DedupKey: 'id'});"
        "CREATE PROC WRITE_OFFLINE p ({Src: 'q', CaseQuery: 'no = 1'});"
    )
    send('RPUSH q {"id":1}'), send("RPOPLPUSH q working")
    assert "duplicate" in send("RPOPLPUSH working q")
    assert send("LLEN working") == 1


def test_a_backlog_that_is_too_large_for_a_group_stays_whole(start, keep):
    server, send = start()
    fill(keep(Raw(server.resp_port)), 1000)
    server.run("ALTER TABLE s ({Size: 700})")
    assert "Table full" in send("XGROUP CREATE s g 0")
    assert (send("XLEN s"), send("XINFO GROUPS s")) == (1000, [])


def test_many_ids_are_acknowledged_and_too_many_keys_refused(start, keep):
    server, send = start()
    send("XGROUP CREATE s g 0 MKSTREAM"), fill(keep(Raw(server.resp_port)), 1000)
    send("XREADGROUP GROUP g c STREAMS s >")
    words = " ".join(map(str, range(10_001)))
    assert send(f"XACK s g {words}") == 1000
    for command in f"DEL {words}", f"BLPOP {words} 1", f"LMPOP 10001 {words} LEFT":
        assert "10000 keys" in send(command)
