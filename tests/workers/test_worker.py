"""What every worker does, whatever its sink. The clock is fake, and the sink follows a script."""

import json
import random

import pytest
from twisted.internet.task import deferLater

from uniform.actors.worker.pipeline import DeliveryError, PermanentError, Sink, TransientError
from uniform.grammar.errors import UniformError


class Scripted(Sink):
    """`faults` has, for a row's n, what its next tries are to raise."""

    def __init__(self, db, seconds=0, faults=None):
        self.db, self.seconds, self.faults = db, seconds, faults or {}
        self.rows, self.tries, self.busy, self.busiest = [], [], 0, 0

    @property
    def got(self):
        return [row["n"] for row in self.rows]

    async def send(self, row):
        fields = json.loads(row.data)
        self.tries.append(round(self.db.clock.seconds() * 1000))
        self.busy += 1
        self.busiest = max(self.busiest, self.busy)
        try:
            if self.seconds:
                await deferLater(self.db.clock, self.seconds)
        finally:
            self.busy -= 1
        if self.faults.get(fields["n"]):
            raise self.faults[fields["n"]].pop(0)
        self.rows.append(fields)


def start(db, rows=0, seconds=0, faults=None, **options):
    if rows:
        db.push("t", *({"n": n} for n in range(rows)))
    db.sinks["w"] = sink = Scripted(db, seconds, faults)
    db.start_worker("PUSH_TO_STDOUT", **options)
    return sink


def counts(shown, *names):
    return [shown[name] for name in names]


def test_by_default_one_row_leaves_each_second(db):
    sink = start(db, 3)
    db.advance(5000)
    assert (sink.got, sink.tries) == ([0, 1, 2], [0, 1000, 2000])
    assert counts(db.worker(), "State", "Runs", "Delivered", "Failed") == ["idle", 3, 3, 0]
    assert db.status("t")["Acked"] == 3


def test_the_sink_gets_the_row_without_its_lease(db):
    db.push("t", {"n": 0, "u_id": "a"}, {"u_attempt": 7, "n": 1, "u_id": "b"})
    sink = start(db, Burst=2)
    assert [sorted(row) for row in sink.rows] == [["n", "u_created_at", "u_id"]] * 2


@pytest.mark.parametrize(
    "options", [{"Burst": 3}, {"Query": "SELECT * FROM t LIMIT 3"}, {"Burst": 3, "Query": "RPOP t"}]
)
def test_a_run_takes_its_burst_or_its_limit(db, options):
    sink = start(db, 7, FrequencyMs=500, **options)
    db.advance(2000)
    assert sink.tries == [0, 0, 0, 500, 500, 500, 1000]


def test_without_a_frequency_rows_leave_as_they_arrive_and_nothing_polls(db):
    sink = start(db, FrequencyMs=0)
    before = db.messages_handled
    db.advance(30_000)
    assert db.messages_handled == before
    db.push("t", {"n": 5})
    assert sink.got == [5]


def test_a_query_chooses_rows_and_columns_but_a_failed_row_stays_whole(db):
    db.run("CREATE TABLE dead")
    db.push("t", *({"n": n, "kind": "ab"[n % 2]} for n in range(4)))
    query = "SELECT n FROM t WHERE kind = 'b'"
    sink = start(db, faults={3: [PermanentError("no")]}, Query=query, Burst=9, DestTable="dead")
    assert sink.rows == [{"n": 1}]
    assert db.run("SELECT n, kind, u_error, u_source FROM dead") == [
        {"n": 3, "kind": "b", "u_error": "no", "u_source": "t"}
    ]
    assert db.column("SELECT * FROM t") == [0, 2]


def test_max_runs_counts_only_runs_that_had_rows(db):
    sink = start(db, MaxRuns=2, Burst=2)
    db.advance(10_000)
    db.push("t", *({"n": n} for n in range(5)))
    db.advance(10_000)
    assert (sink.got, db.worker()["State"]) == ([0, 1, 2, 3], "finished")
    assert db.run("LLEN t") == 1


@pytest.mark.parametrize("frequency", [0, 1000])
def test_a_window_that_wraps_midnight_in_another_zone(db, frequency):
    # The clock starts at 22:13:20 UTC, which is 23:13:20 in Paris.
    window = {"StartTime": "23:15", "EndTime": "00:05", "TimeZone": "Europe/Paris"}
    sink = start(db, 1, FrequencyMs=frequency, **window)
    db.advance(99_000)
    assert (sink.got, db.worker()["State"]) == ([], "off hours")
    db.advance(1000)
    assert sink.got == [0]
    db.advance(50 * 60_000 + 100)
    db.push("t", {"n": 1})
    db.advance(120_000)
    assert sink.got == [0]


@pytest.mark.parametrize("options", [{"FrequencyMs": 0}, {"Burst": 8}])
def test_concurrency_overlaps_that_many_deliveries(db, options):
    sink = start(db, 8, seconds=10, Concurrency=4, **options)
    db.advance(20_010)
    assert (sink.busiest, sorted(sink.got)) == (4, list(range(8)))


def test_a_passing_failure_is_retried_with_backoff_while_later_rows_pass(db):
    sink = start(db, 2, faults={0: [TransientError("busy")] * 2}, FrequencyMs=0)
    db.advance(4000)
    assert (sink.got, sink.tries) == ([1, 0], [0, 0, 1000, 3000])
    assert counts(db.worker(), "Retried", "Failed", "LastError") == [2, 0, "busy"]


def test_retry_after_holds_back_every_row(db):
    sink = start(db, 2, faults={0: [TransientError("slow down", 20)]}, Retries=0, FrequencyMs=0)
    db.advance(21_000)
    assert sink.tries == [0, 20_000, 20_000]


@pytest.mark.parametrize(("fault", "tries"), [(TransientError("no"), 3), (PermanentError("no"), 1)])
def test_a_row_that_fails_for_good_moves_and_can_be_redriven(db, fault, tries):
    db.run("CREATE TABLE dead")
    sink = start(db, 1, faults={0: [fault] * tries}, DestTable="dead")
    db.advance(10_000)
    assert (len(sink.tries), counts(db.worker(), "Failed", "Diverted")) == (tries, [1, 1])
    db.run("REDRIVE dead")
    db.advance(1000)
    assert sink.got == [0]
    assert "u_error" not in sink.rows[0]


@pytest.mark.parametrize("frequency", [0, 1000, 60_000])
@pytest.mark.parametrize("dest", ["", "full"])
def test_with_nowhere_to_go_it_stays_and_blocks_nothing(db, dest, frequency):
    db.run("CREATE TABLE full ({Size: 1})", "RPUSH full 'x'")
    sink = start(
        db, 4, faults={0: [PermanentError("no")] * 2}, DestTable=dest, FrequencyMs=frequency
    )
    db.advance(3 * frequency + 10)
    assert (sink.got, db.status("t")["Delayed"]) == ([1, 2, 3], 1)
    assert ("Table full" in db.worker()["LastError"]) == bool(dest)
    db.advance(20 * max(frequency, 1000))
    assert sink.got == [1, 2, 3, 0]


@pytest.mark.parametrize(("kind", "frequency"), [(DeliveryError, 1000), (TransientError, 0)])
def test_any_number_of_failing_rows_leave_room_for_a_good_one(db, kind, frequency):
    sink = start(db, 401, faults={n: [kind("no")] * 999 for n in range(400)}, FrequencyMs=frequency)
    db.advance(2_500_000)
    assert sink.got == [400]


def test_rows_that_a_stopping_worker_returns_have_used_no_attempt(db):
    db.run("CREATE TABLE dead", "ALTER TABLE t ({MaxAttempts: 1, DeadLetterTable: 'dead'})")
    start(db, 3, seconds=60, Burst=3)
    db.start("DROP WORKER w")
    db.advance(5001)
    assert db.column("SELECT * FROM t LEASE 1", "u_attempt") == [1, 1, 1]


def test_a_secret_without_quotes_is_not_repeated(db):
    with pytest.raises(UniformError, match="goes in quotes") as refusal:
        db.run("START WORKER PUSH_TO_SLACK w ({Table: 't', Token: xoxb-hunter2})")
    assert "hunter2" not in str(refusal.value)


def test_a_tables_max_attempts_applies_to_workers(db):
    db.run("CREATE TABLE dead", "ALTER TABLE t ({MaxAttempts: 2, DeadLetterTable: 'dead'})")
    sink = start(db, 1, faults={0: [PermanentError("no")] * 9})
    db.advance(60_000)
    assert (len(sink.tries), db.run("LLEN dead")) == (2, 1)


def test_leases_are_kept_alive_through_a_slow_burst(db):
    sink = start(db, 3, seconds=100, Burst=3, TimeoutMs=200_000, LeaseMs=3000)
    for _ in range(30):
        db.advance(10_000)
        assert db.run("LLEN t") == 0
    db.advance(1000)
    assert (sink.got, db.status("t")["Acked"]) == ([0, 1, 2], 3)


def test_every_delivery_has_a_timeout(db):
    sink = start(db, 1, seconds=10**6, Retries=0)
    db.advance(30_001)
    assert (sink.busy, db.status("t")["Delayed"]) == (0, 1)
    assert "took over 30000 ms" in db.worker()["LastError"]


@pytest.mark.parametrize(("seconds", "left"), [(2, [1, 2]), (60, [0, 1, 2])])
def test_dropping_waits_a_little_for_the_delivery_and_returns_the_rest(db, seconds, left):
    sink = start(db, 3, seconds=seconds, Burst=3)
    drop = db.start("DROP WORKER w")
    assert (drop.done, db.run("SHOW WORKERS")) == (False, [])
    db.advance(min(seconds, 5) * 1000 + 1)
    assert drop.done
    assert db.column("SELECT * FROM t") == left
    assert (sink.busy, len(sink.got)) == (0, 3 - len(left))


@pytest.mark.parametrize("messages", range(12))
def test_a_worker_dropped_as_a_row_arrives_loses_nothing(db, messages):
    sink, cells = start(db, FrequencyMs=0), len(db.context.base.cells)
    pusher, dropper = db.new_session(), db.new_session()
    db.begin("RPUSH t '{\"n\": 1}'", pusher)
    db.deliver(messages)
    assert db.start("DROP WORKER w", dropper).done
    assert sink.got + db.column("SELECT * FROM t") == [1]
    # The two sessions above have come; the worker and its own have gone.
    assert len(db.context.base.cells) == cells


def test_a_sink_that_breaks_is_logged_and_loses_nothing(db):
    sink = start(db, 1, faults={0: [ZeroDivisionError()]})
    db.advance(1001)
    assert sink.got == [0]
    assert any("ZeroDivisionError" in note.text for note in db.notes)


def test_a_table_that_is_offline_is_tried_again(db):
    db.run("CREATE PROC READ_OFFLINE off ({Src: 't'})")
    sink = start(db, 1, FrequencyMs=0)
    assert "offline" in db.worker()["LastError"]
    db.run("DROP PROC off")
    db.advance(1001)
    assert sink.got == [0]


def test_a_read_only_table_is_not_read_in_a_tight_loop(db):
    db.run("CREATE PROC READ_ONLY keep ({Src: 't'})")
    sink = start(db, 1, FrequencyMs=0)
    db.advance(2500)
    assert (sink.tries, db.run("LLEN t")) == ([0, 1000, 2000], 1)


def test_it_reads_through_procs_with_its_creators_metadata(db):
    case = "SELECT * FROM $metadata WHERE team = 'a'"
    deflect = json.dumps({"Src": "t", "Dest": "theirs", "CaseQuery": case})
    db.run("CREATE TABLE theirs", f"CREATE PROC DEFLECT_READ d ({deflect})")
    db.push("theirs", {"n": 7})
    db.sinks["w"] = sink = Scripted(db)
    db.run("/* METADATA ({team: 'a'}); */ START WORKER PUSH_TO_STDOUT w ({Table: 't'})")
    assert (sink.got, db.status("theirs")["Acked"]) == ([7], 1)


def test_a_slow_delivery_is_logged(db):
    start(db, 1, seconds=1, LatencyTargetMs=500)
    db.advance(1001)
    assert [note.source for note in db.notes if "target 500 ms" in note.text] == ["worker w"]


@pytest.mark.parametrize("seed", range(25))
def test_whatever_fails_each_row_ends_in_exactly_one_place(db, seed):
    dice = random.Random(seed)
    db.run("CREATE TABLE dead ({Size: 3})")
    faults = {
        n: dice.choices([TransientError("x"), PermanentError("y")], k=dice.randrange(4))
        for n in range(30)
    }
    db.push("t", *({"n": n} for n in range(30)))
    db.sinks["w"] = sink = Scripted(db, dice.choice([0, 0.3, 7]), faults)
    for _ in range(4):
        pace = {
            "FrequencyMs": dice.choice([0, 200]),
            "Burst": dice.randint(1, 9),
            "LeaseMs": 900,
        }
        db.start_worker("PUSH_TO_STDOUT", DestTable="dead", Concurrency=dice.randint(1, 4), **pace)
        db.advance(dice.randrange(9000))
        drop = db.start("DROP WORKER w")
        db.advance(5001)
        assert (drop.done, db.status("t")["Leased"]) == (True, 0)
    db.advance(600_000)
    rest = db.column("SELECT * FROM dead") + db.column("SELECT * FROM t")
    assert sorted(sink.got + rest) == list(range(30))


def test_names_and_tables_are_guarded(db):
    db.run("CREATE TABLE dead", "CREATE TABLE out")
    db.start_worker("EXEC_QUERY", DestTable="dead", ExecQuery="RPUSH out ${n}")
    for table in ("t", "dead", "out"):
        with pytest.raises(UniformError, match="in use by worker w"):
            db.run(f"DROP TABLE {table}")
    with pytest.raises(UniformError, match="already exists"):
        db.start_worker("PUSH_TO_STDOUT")
    db.run("START WORKER IF NOT EXISTS PUSH_TO_STDOUT w ({Table: 't'})", "DROP WORKER w")
    db.run("DROP WORKER IF EXISTS w", "DROP TABLE t")
    with pytest.raises(UniformError, match="Worker 'w' doesn't exist"):
        db.run("DROP WORKER w")


MAIL = {"SmtpHost": "127.0.0.1", "From": "a@example.com", "To": "b@example.com"}
TRANSFER = {"Mode": "1_WAY_PUSH", "Host": "127.0.0.1"}


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("PUSH_TO_FILES", {}, "did you mean PUSH_TO_FILE"),
        ("PUSH_TO_FILE", {}, "FilePath is required"),
        ("PUSH_TO_FILE", {"FilePath": "x", "EncryptKey": "k"}, "go together"),
        ("PUSH_TO_FILE", {"FilePath": "x", "Format": "csv"}, 'must be "json"'),
        ("PUSH_TO_FILE", {"FilePath": "x", "Table": "nope"}, "doesn't exist"),
        ("PUSH_TO_FILE", {"FilePath": "x", "DestTable": "t"}, "own Table"),
        ("PUSH_TO_FILE", {"FilePath": "x", "Query": "PEEK * FROM t"}, "takes rows"),
        ("PUSH_TO_FILE", {"FilePath": "x", "Query": "SELECT * FROM u"}, "reads 'u'"),
        ("PUSH_TO_FILE", {"FilePath": "x", "MaxRuns": 1.5}, "whole number"),
        ("PUSH_TO_STDOUT", {}, "a daemon has no standard output"),
        ("BUFFER_APPL", {}, "give it a BufferSize"),
        ("PUSH_TO_EMAIL", MAIL | {"To": "nobody"}, "must have addresses"),
        ("PUSH_TO_EMAIL", MAIL | {"Subject": "${oops"}, "needs a column's name"),
        ("PUSH_TO_EMAIL", MAIL | {"SmtpUser": "u", "SmtpPass": "p", "SmtpTls": "none"}, "clear"),
        ("PUSH_TO_EMAIL", MAIL | {"CaFile": "/nowhere"}, "CaFile cannot be read"),
        ("PUSH_TO_HTTP", {"Url": "http://${host}/"}, "must be an http"),
        ("PUSH_TO_HTTP", {"Url": "http://127.0.0.1", "Headers": {"A": "b\nc"}}, "one line"),
        ("PUSH_TO_FASTCGI", {"TwoWay": True}, "with a ReplyTable"),
        ("PUSH_TO_SLACK", {"Token": "t", "Channel": "#ops", "TextOnly": False}, "must be an ID"),
        ("PUSH_TO_PAGERDUTY", {"RoutingKey": "k", "Severity": "high"}, "one of 'critical'"),
        ("MYSQL_DATA_TRANSFER", TRANSFER | {"Mode": "2_WAY_PUSH"}, "ReplyTable is required"),
        (
            "MYSQL_DATA_TRANSFER",
            TRANSFER | {"Mode": "IO_MIX_PUSH", "ReplyTable": "r", "Query": "SELECT n FROM t"},
            "must select u_id",
        ),
        ("MYSQL_DATA_TRANSFER", TRANSFER | {"ExecQuery": "PING"}, "has no use"),
        ("MYSQL_DATA_TRANSFER", {"Mode": "1_WAY_PUSH", "RemoteDsn": "x"}, "RemoteDsn must be"),
    ],
)
def test_a_worker_that_could_not_work_is_refused(db, kind, options, cause):
    db.run("CREATE TABLE r")
    with pytest.raises(UniformError, match=cause):
        db.start_worker(kind, **options)
    assert db.run("SHOW WORKERS") == []


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("PUSH_TO_FILE", {"FilePath": "x", "EncryptEnabled": True, "EncryptKey": "hunter2"}),
        ("PUSH_TO_EMAIL", MAIL | {"SmtpUser": "u", "SmtpPass": "hunter2"}),
        (
            "PUSH_TO_SLACK",
            {"Token": "hunter2", "Channel": "c", "ApiUrl": "http://127.0.0.1/hunter2"},
        ),
        ("PUSH_TO_PAGERDUTY", {"RoutingKey": "hunter2", "ApiUrl": "http://127.0.0.1"}),
        ("PUSH_TO_ELASTICSEARCH", {"Host": "http://u:hunter2@127.0.0.1", "EsIndex": "i"}),
        ("PUSH_TO_HTTP", {"Url": "http://127.0.0.1/hunter2", "Headers": {"Key": "hunter2"}}),
        ("MYSQL_DATA_TRANSFER", {"Mode": "1_WAY_PUSH", "RemoteDsn": "u:hunter2@tcp(127.0.0.1)/d"}),
        ("MYSQL_DATA_TRANSFER", TRANSFER | {"Password": "hunter2"}),
    ],
)
def test_show_masks_secrets(db, kind, options):
    db.start_worker(kind, **options)
    assert "hunter2" not in (shown := json.dumps(db.worker()))
    assert "***" in shown


def fifo(db, name):
    db.run(f"CREATE TABLE {name} ({{Attributes: {{ContentBasedDeduplication: true}}}})")


@pytest.mark.parametrize("seed", range(8))
def test_a_fifo_group_is_delivered_in_order_whatever_fails(db, seed):
    dice = random.Random(seed)
    fifo(db, "q.fifo")
    db.push("q.fifo", *({"n": n, "MessageGroupId": n % 3} for n in range(30)))
    faults = {
        n: dice.choices([TransientError("x"), PermanentError("y")], k=dice.randrange(3))
        for n in range(30)
    }
    pace = {"Burst": dice.randint(1, 15), "Concurrency": dice.randint(1, 4), "FrequencyMs": 0}
    sink = start(db, seconds=0.1, faults=faults, Table="q.fifo", **pace)
    db.advance(900_000)
    assert sorted(sink.got, key=lambda n: n % 3) == sorted(range(30), key=lambda n: n % 3)


def test_a_row_that_fails_twice_is_no_duplicate_in_a_fifo_dest_table(db):
    for name in ("q.fifo", "dead.fifo"):
        fifo(db, name)
    db.push("q.fifo", {"n": 0, "MessageGroupId": "g"})
    start(
        db,
        faults={0: [PermanentError("no")] * 2},
        Table="q.fifo",
        DestTable="dead.fifo",
        FrequencyMs=0,
    )
    assert (db.run("REDRIVE dead.fifo"), db.run("LLEN dead.fifo")) == (1, 1)


@pytest.mark.parametrize("table", ["t", "q.fifo"])
def test_pausing_returns_the_rest_of_a_burst_untried(db, table):
    db.run("CREATE TABLE `q.fifo`")
    rows = [{"n": n, "MessageGroupId": "g", "MessageDeduplicationId": f"{n}"} for n in range(6)]
    db.push(table, *rows)
    sink = start(db, seconds=1, Table=table, Burst=6, Paused=True)
    db.advance(5000)
    assert sink.tries == []
    db.run("RESUME WORKER w")
    db.advance(1500)
    db.run("PAUSE WORKER w")
    db.advance(9000)
    assert sink.got == [0, 1]
    assert db.column(f"SELECT * FROM `{table}` LEASE 9", "u_attempt") == [1] * 4
