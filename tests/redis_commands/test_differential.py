"""Seeded commands go to Uniform and to a real redis-server, and the replies must be the same.

Redis is kept in step where the manual's table says that Uniform differs. test_lists.py and
test_streams.py pin those differences.
"""

import os
from random import Random

import pytest

from tests.redis_commands.raw import Raw, as_dict

SEEDS = range(int(os.environ.get("REDIS_SEEDS", "1")))
VALUES = [
    *(b"a", b"b", b"", b"\xff\x00\r\n", b"{}", b' {"n": 1}\n', b'{"n":1}', b'{"n":1.50}', b"{oops"),
    b'{"u_id":"0b0c8f6e-1d1c-4c56-9d0e-2f6d3c1b7a55","u_created_at":"2024-01-31T09:00:00.000Z"}',
    b'{"n":2,"u_id":"0b0c8f6e-1d1c-4c56-9d0e-2f6d3c1b7a55","u_created_at":"2024-01-31T09:00:00.000Z"}',
    *(b'{"u_id":7}', b' {"u_body":"aGk="}', b'{"u_body":"aGk="}'),
]
NAMES = [b"f", b"f", b"g", b"", b"\xfe", b"u_id", b"u_entry", b"u_delay_ms", b"%0:66", "é".encode()]
NOT_NUMBERS = ["x", "", "1.5", "01", "99999999999999999999"]
NOT_IDS = ["x", "1-x", "1-2-3", "99999999999999999999", "-", "+"]
ABOUT_THE_KEY = ("-NOGROUP", "-WRONGTYPE", "-ERR no such key")
ABOUT_A_WORD = ("-ERR Unrecognized", "-ERR unknown subcommand", "-ERR Invalid stream ID")
# Times, and figures that the manual's table lists.
UNCOMPARED = {
    *(b"idle", b"seen-time", b"radix-tree-keys", b"radix-tree-nodes", b"entries-read", b"lag"),
    b"max-deleted-entry-id",
}


class Both:
    def __init__(self, ours, real):
        self.ours, self.real, self.sent = ours, real, []

    def __call__(self, *words):
        self.sent.append(words)
        ours, real = self.ours(*words), self.real(*words)
        # Of a bad word and a missing key, Uniform always names the word.
        has_two_faults = str(real).startswith(ABOUT_THE_KEY) and str(ours).startswith(ABOUT_A_WORD)
        assert has_two_faults or comparable(words, ours) == comparable(words, real), self.sent[-15:]
        return real


def comparable(words, reply):
    if isinstance(reply, str):
        return reply
    if words[0] == "KEYS":
        return sorted(reply)
    if words[0] == "XPENDING" and words[3:]:
        return [(entry, consumer, attempts) for entry, consumer, _, attempts in reply]
    return without_times(reply) if words[0] == "XINFO" else reply


def without_times(reply):
    if isinstance(reply, dict):
        return {k: None if k in UNCOMPARED else without_times(v) for k, v in reply.items()}
    if not isinstance(reply, list):
        return 0 if isinstance(reply, int) and reply > 10**12 else reply
    is_hidden = [False] + [isinstance(each, bytes) and each in UNCOMPARED for each in reply]
    return [None if hide else without_times(each) for each, hide in zip(reply, is_hidden)]


@pytest.fixture(params=[2, 3], ids=["RESP2", "RESP3"])
def both(request, auto, real_port, keep):
    return Both(keep(Raw(auto.resp_port, request.param)), keep(Raw(real_port, request.param)))


def list_command(random, keys, is_mirrored):
    """A program uses a list from left to right, or from right to left."""
    pick = random.choice
    key, other, value = pick(keys), pick(keys), pick(VALUES)
    some = [pick(VALUES) for _ in range(random.randint(1, 4))]
    push, pop = ("LPUSH", "RPOP") if is_mirrored else ("RPUSH", "LPOP")
    front, back = ("RIGHT", "LEFT") if is_mirrored else ("LEFT", "RIGHT")
    number, wait = pick([*range(-3, 5)] * 3 + NOT_NUMBERS), pick(["0.001"] * 6 + ["-1", "x"])
    count = pick([[], [], ["COUNT", number], ["COUNT"], ["count", 2, "COUNT", 2]])
    commands = [
        *[(push, key, *some)] * 5,
        (push + "X", key, *some),
        (pop, key),
        (pop, key, random.randint(0, 3)),
        ("B" + pop, key, other, wait),
        ("LMOVE", key, other, front, pick([back] * 5 + ["UP"])),
        ("BLMOVE", key, other, front, back, wait),
        ("LMPOP", pick([2] * 6 + [0, 3, "x"]), key, other, front, *count),
        ("BLMPOP", wait, 2, key, other, front, *count),
        ("LLEN", key),
        ("LREM", key, 0, value),
        (pick(["DEL", "UNLINK"]), key, *pick([[], [other], [key]])),
        ("EXISTS", key, other),
        ("TYPE", key),
        ("KEYS", keys[0][:-1] + pick(["*", "?", "[ab]", "[^a]", "[a-b]", "\\a", "\\*", "[!a]"])),
        (pick(["LMOVE", "LREM", "LINDEX", "LPOS", "DEL", "TYPE", "LMPOP"]), *[key] * pick([0, 6])),
    ]
    if is_mirrored:
        return pick([*commands, ("RPOPLPUSH", key, other), ("BRPOPLPUSH", key, other, wait)])
    options = [(pick(["RANK", "COUNT", "MAXLEN"]), pick([number, 1, 2])) for _ in some[1:]]
    by_position = [
        ("LRANGE", key, random.randint(-5, 5), random.randint(-5, 5)),
        ("LINDEX", key, random.randint(-5, 5)),
        *[("LPOS", key, value, *(word for pair in options for word in pair))] * 3,
        *[("LREM", key, number, value)] * 2,
    ]
    return pick(commands + by_position)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_mirrored", [False, True], ids=["left to right", "right to left"])
def test_lists_and_keys(both, key, seed, is_mirrored):
    random, keys = Random(seed), [key + letter for letter in "abc"]
    both("XADD", stream := key + "s", "1-1", "f", "v")
    for _ in range(500):
        in_use = [*keys, stream] if random.random() < 0.05 else keys
        if random.random() < 0.1:
            both("MULTI")
            for _ in range(random.randint(0, 5)):
                words = list_command(random, keys, is_mirrored)
                if words[0] != "KEYS":
                    both(*words)
            both("EXEC")
        else:
            both(*list_command(random, in_use, is_mirrored))
    for each in keys:
        both("LMPOP", 1, each, "RIGHT" if is_mirrored else "LEFT", "COUNT", 1000)


def number_of(entry):
    return tuple(map(int, entry.split(b"-")))


class Retention:
    """Makes Redis keep an entry for just as long as Uniform does."""

    def __init__(self, real, key):
        self._real, self._key = real, key
        # Added while there was no group, and given to none since.
        self._unclaimed = set()

    def groups(self):
        found = self._real("XINFO", "GROUPS", self._key)
        return [] if isinstance(found, str) else [as_dict(each) for each in found]

    def follow(self):
        real, key, groups = self._real, self._key, self.groups()
        entries = {entry for entry, _ in real("XRANGE", key, "-", "+")}
        wanted = set()
        for group in groups:
            pending = {each[0] for each in real("XPENDING", key, group[b"name"], "-", "+", 1000)}
            for entry in pending - entries:
                real("XACK", key, group[b"name"], entry)
            last = number_of(group[b"last-delivered-id"])
            wanted |= pending | {entry for entry in entries if number_of(entry) > last}
        self._unclaimed = self._unclaimed - wanted if groups else entries
        for entry in entries - wanted - self._unclaimed:
            real("XDEL", key, entry)


def stream_command(random, keys, clock):
    pick = random.choice
    key, group, consumer = pick(keys), pick(["g", "g", "g", "h"]), pick([b"c", b"d", b"\xff\n e"])

    def an_id():
        ms = random.randint(max(clock - 12, 0), clock)
        return pick([f"{ms}-0"] * 6 + [f"{ms}-1", f"{ms}"])

    def bound(usual):
        return pick([usual] * 6 + [an_id(), an_id(), "(" + an_id(), pick(NOT_IDS)])

    ids = [an_id() for _ in range(random.randint(1, 6))]
    fields = [word for _ in ids[:3] for word in (pick(NAMES), pick(VALUES))]
    new_id = pick([f"{clock}-0", f"{clock}", f"{clock}-*"] * 4 + [f"{clock - 1}-*", an_id(), "0"])
    count = pick([[], [], ["COUNT", random.randint(-1, 4)], ["COUNT", pick(NOT_NUMBERS)]])
    trim = pick([["MAXLEN", 8], ["MAXLEN", "=", 5], ["MINID", an_id()], ["MAXLEN", -1]])
    trim += pick([[]] * 8 + [["LIMIT", 1], ["MAXLEN", 1]])
    idle = pick([0, 0, 0, 600_000, -5])
    claiming = pick([[], [], ["JUSTID"], ["RETRYCOUNT", 7], ["IDLE", 900_000], ["TIME", 5], ["x"]])
    reading = "XREADGROUP", "GROUP", group, consumer, *count
    waiting = pick([[], [], [], ["NOACK"], ["BLOCK", 1], ["BLOCK", -1]])
    return pick(
        [
            *[("XADD", key, new_id, *fields)] * 8,
            ("XADD", key, *pick([trim, trim, ["NOMKSTREAM"]]), new_id, *fields),
            ("XADD", key, pick([new_id, *NOT_IDS]), *fields, b"odd"),
            ("XGROUP", "CREATE", key, group, pick(["0", "$", *ids[:1]]), *pick([[], ["MKSTREAM"]])),
            ("XGROUP", pick(["CREATECONSUMER", "DELCONSUMER"]), key, group, "idle"),
            pick([("XGROUP", "DESTROY", key, group), ("XGROUP", "SETID", key, group, "$")]),
            *[(*reading, *waiting, "STREAMS", key, ">")] * 4,
            (*reading, "STREAMS", key, pick(["0", "0", an_id()])),
            (*reading, *waiting, "STREAMS", *keys, ">", *pick([[">"], [">"], ["0"], []])),
            *[("XACK", key, group, *ids)] * 3,
            ("XPENDING", key, group),
            ("XPENDING", key, group, *pick([[], ["IDLE", idle]]), bound("-"), bound("+"), 5),
            ("XPENDING", key, group, "-", "+", random.randint(-1, 3), consumer),
            ("XCLAIM", key, group, consumer, idle, *ids, *claiming),
            ("XAUTOCLAIM", key, group, consumer, idle, bound("0"), *count, *pick([[], ["JUSTID"]])),
            ("XLEN", key),
            ("XRANGE", key, bound("-"), bound("+"), *count),
            ("XREVRANGE", key, bound("+"), bound("-"), *count),
            pick([("XDEL", key, *ids[:2]), ("XTRIM", key, *trim)]),
            ("XINFO", "STREAM", key, *pick([[], [], ["FULL"], ["FULL", "COUNT", 2], ["x"]])),
            ("XINFO", "GROUPS", key),
            ("XINFO", "CONSUMERS", key, group),
            pick([("TYPE", key), ("EXISTS", *keys), ("LLEN", key)] * 6 + [("DEL", key)]),
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_streams(both, key, seed):
    random, keys = Random(seed), [key + "a", key + "b"]
    retentions, clock = [Retention(both.real, each) for each in keys], 20
    both("RPUSH", a_list := key + "l", "v")
    for _ in range(700):
        words = stream_command(random, keys, clock)
        clock += words[0] == "XADD"
        if random.random() < 0.03 and words[0] not in ("XACK", "DEL"):
            words = [a_list if word == keys[0] else word for word in words]
        both(*words)
        for retention in retentions:
            retention.follow()


@pytest.mark.parametrize("groups", ["", "g", "gh"])
@pytest.mark.parametrize("words", ["7-*", "7-7", "MAXLEN 5 7-*", "NOMKSTREAM 7-*", "7-* f first"])
def test_pipelined_xadds_that_differ_only_in_their_last_value(both, key, groups, words):
    for group in groups:
        both("XGROUP", "CREATE", key, group, 0, "MKSTREAM")
    both("RPUSH", a_list := key + "l", "v")
    adds = [("XADD", name, *words.split(), "f", v) for name in (key, a_list) for v in VALUES]
    assert both.ours.pipeline(*adds) == both.real.pipeline(*adds)
    both("XRANGE", key, "-", "+")
    for group in groups:
        both("XREADGROUP", "GROUP", group, "c", "STREAMS", key, ">")


@pytest.mark.parametrize("part", [10**18 - 1, 10**18, 2**63 - 1, 2**63, 2**64 - 1, 2**64])
def test_ids_on_either_side_of_a_machine_word(both, key, part):
    for entry in (f"5-{part}", f"{part}-5", f"{part}-*", f"{part}-{part}"):
        both("XADD", key, entry, "f", "v")
        both("XRANGE", key, entry.removesuffix("-*"), "+")
