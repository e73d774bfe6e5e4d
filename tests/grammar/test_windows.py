"""Daily windows on the days when the clocks change."""

from datetime import UTC, datetime, timedelta
from itertools import groupby

import pytest

from uniform.grammar.formats.windows import Window

SPRING, AUTUMN = ("Europe/Paris", "2026-03-28T12:00"), ("Europe/Paris", "2026-10-24T12:00")


def openings(start, end, zone, noon):
    """In the 24 hours from a time in UTC: what the clocks show at each, and its minutes."""
    window, first = Window.of(start, end, zone), datetime.fromisoformat(noon).replace(tzinfo=UTC)
    moments = (first + timedelta(minutes=n) for n in range(24 * 60))
    runs = groupby(moments, lambda moment: window.is_open(int(moment.timestamp() * 1000)))
    spans = [list(run) for is_open, run in runs if is_open]
    return [(f"{span[0].astimezone(window.zone):%H:%M%z}", len(span)) for span in spans]


@pytest.mark.parametrize(
    ("start", "end", "day", "opens", "minutes"),
    [
        ("02:00", "02:30", SPRING, "03:00+0200", 30),
        ("02:30", "03:00", SPRING, "03:00+0200", 30),
        ("02:00", "03:01", SPRING, "03:00+0200", 60),
        ("02:30", "06:00", SPRING, "03:00+0200", 180),
        ("01:30", "02:30", SPRING, "01:30+0100", 30),
        ("23:00", "04:00", SPRING, "23:00+0100", 240),
        ("03:00", "03:30", SPRING, "03:00+0200", 30),
        ("02:00", "02:30", AUTUMN, "02:00+0200", 30),
        ("02:00", "03:00", AUTUMN, "02:00+0200", 120),
        ("23:00", "02:30", AUTUMN, "23:00+0200", 210),
        ("02:30", "04:00", AUTUMN, "02:30+0200", 150),
        ("00:00", "00:30", ("America/Santiago", "2026-09-05T12:00"), "01:00-0300", 30),
        ("23:30", "24:00", ("America/Nuuk", "2026-03-28T12:00"), "00:00-0100", 30),
        ("23:00", "23:30", ("America/Santiago", "2026-04-04T12:00"), "23:00-0300", 30),
        ("02:10", "02:20", ("Australia/Lord_Howe", "2026-10-03T12:00"), "02:30+1100", 10),
    ],
)
def test_a_window_opens_once_on_the_day_that_the_clocks_change(start, end, day, opens, minutes):
    assert openings(start, end, *day) == [(opens, minutes)]


@pytest.mark.parametrize(("day", "opens"), [(SPRING, "13:00+0100"), (AUTUMN, "14:00+0200")])
def test_a_window_of_the_whole_day_never_closes(day, opens):
    assert openings("00:00", "24:00", *day) == [(opens, 24 * 60)]
