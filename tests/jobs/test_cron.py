import json
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from uniform.grammar.errors import UniformError
from uniform.grammar.formats.cron import CronLine
from uniform.grammar.limits import MAX_DELIVERY_BYTES

# The fake clock starts at 22:13:20 UTC.
MINUTE, HOUR = 60_000, 3_600_000


def start(db, **options):
    db.start_worker("CRON", **{"Cron": "* * * * *"} | options)
    db.advance(1)


def ticks(db):
    return [time[11:19] for time in db.column("SELECT * FROM t", "u_tick_at")]


@pytest.mark.parametrize("frequency_ms", [0, 1000])
def test_each_tick_is_one_row_with_its_time(db, frequency_ms):
    start(db, Row={"kind": "report"}, FrequencyMs=frequency_ms)
    db.advance(39_000)
    assert db.run("LLEN t") == 0
    db.advance(MINUTE + 1100)
    assert db.column("PEEK t", "kind") == ["report"] * 2
    assert ticks(db) == ["22:14:00", "22:15:00"]


def test_a_crash_at_any_second_neither_repeats_a_tick_nor_loses_one(service):
    start(service, Cron="*/2 * * * * *")
    seen = []
    for _ in range(12):
        service = service.restarted_after(700)
        service.advance(800)
        seen += ticks(service)
    assert seen == [f"22:13:{second}" for second in range(22, 38, 2)]


@pytest.mark.parametrize(
    ("missed", "made_up"),
    [("last", ["01:00:00"]), ("all", ["23:00:00", "00:00:00", "01:00:00"]), ("none", [])],
)
def test_missed_ticks(service, missed, made_up):
    start(service, Cron="@hourly", MissedTicks=missed)
    service = service.restarted_after(3 * HOUR)
    service.advance(2000)
    assert ticks(service) == made_up
    service = service.restarted_after(47 * MINUTE)
    service.advance(2000)
    assert ticks(service) == ["02:00:00"]


def test_a_tick_waits_for_room(db):
    db.run("ALTER TABLE t ({Size: 1})")
    start(db, MissedTicks="all")
    db.advance(3 * MINUTE)
    assert "Table full" in db.worker()["LastError"]
    db.run("ALTER TABLE t ({Size: 10})")
    db.advance(30_000)
    assert ticks(db) == ["22:14:00", "22:15:00", "22:16:00"]


def test_a_large_tick_that_is_refused_is_not_passed_by_the_next(service):
    service.run("CREATE INDEX i ({Table: 't', Key: 'u_tick_at', Unique: true})")
    service.push("t", {"u_tick_at": "2023-11-14T23:00:00.000Z"})
    row = {"text": "x" * (MAX_DELIVERY_BYTES // 2)}
    start(service, Cron="@hourly", MissedTicks="all", Row=row, Retries=0)
    service = service.restarted_after(2 * HOUR)
    service.advance(5000)
    assert ticks(service) == ["23:00:00"]
    service.advance(MINUTE)
    assert ticks(service) == ["23:00:00", "00:00:00"]


def test_a_wall_clock_that_steps_back_repeats_no_tick(db):
    start(db)
    db.advance(MINUTE)
    db.wall_step -= 60
    db.advance(2 * MINUTE)
    assert ticks(db) == ["22:14:00", "22:15:00"]


def test_a_new_schedule_or_worker_owes_nothing_for_the_past(service):
    start(service, Cron="@yearly")
    service = service.restarted_after(2 * HOUR)
    service.run("ALTER WORKER w ({Cron: '@hourly'})")
    service.advance(2000)
    service.run("DROP WORKER w")
    service = service.restarted_after(2 * HOUR)
    start(service, Cron="@hourly")
    service.advance(2000)
    assert ticks(service) == []


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        ("2027-03-27", ["03-27 02:30 +0100", "03-28 03:00 +0200", "03-29 02:30 +0200"]),
        ("2027-10-30", ["10-30 02:30 +0200", "10-31 02:30 +0200", "11-01 02:30 +0100"]),
    ],
)
def test_summer_time_neither_skips_a_tick_nor_repeats_one(day, expected):
    line = CronLine("30 2 * * *", zone := ZoneInfo("Europe/Paris"))
    first = int(datetime.fromisoformat(day).replace(tzinfo=zone).timestamp())
    found = list(islice(line.ticks_after(first), 3))
    assert [datetime.fromtimestamp(t, zone).strftime("%m-%d %H:%M %z") for t in found] == expected
    for time in range(found[0], found[-1], 600):
        assert line.last_tick_by(time) == max(tick for tick in found if tick <= time)
        assert next(line.ticks_after(time)) == min(tick for tick in found if tick > time)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Cron": "* * *"}, "option Cron must be such as"),
        ({"Cron": "61 * * * *"}, "bad minute"),
        ({"Cron": "0 0 30 2 *"}, "option Cron"),
        ({"Cron": "*/0 * * * *"}, "option Cron"),
        ({"Cron": "\u00b2 * * * *"}, "option Cron"),
        ({"TimeZone": "Mars/Olympus"}, "TimeZone"),
        ({"Row": "[1]"}, "JSON object"),
        ({"Row": {"u_priority": 9}}, "u_priority"),
        ({"MissedTicks": "some"}, "one of"),
        ({"DestTable": "u"}, "DestTable has no use"),
    ],
)
def test_bad_options_start_nothing(db, options, cause):
    block = json.dumps({"Table": "t", "Cron": "* * * * *"} | options)
    with pytest.raises(UniformError, match=cause):
        db.run(f"START WORKER CRON w ({block})")
    assert db.run("SHOW WORKERS") == []
