"""Sends each request to the release and to the build under test, and compares their replies."""

import json
import reprlib
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise, zip_longest

import pytest

from tests.release.aliases import Aliases
from tests.release.wires import Resp
from tests.support.process import SERVERS, Server, eventually

PLAYBOOK = f"""
CREATE TABLE web ({{"Size": 40, "AgingMs": 0}});
CREATE SERVER HTTP h ({{"Bind": "127.0.0.1:0", "Table": "web"}});
CREATE SERVER FASTCGI f ({{"Bind": "127.0.0.1:0", "Table": "web"}});
{SERVERS}"""
COUNTERS = (
    *("Ready", "Leased", "Delayed", "Stuck", "Buffered", "Waiting", "Inserted", "Popped", "Acked"),
    *("Deleted", "Expired", "DeadLettered", "Redriven", "LateReplies", "Refused", "Deduplicated"),
)

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 300
_brief.maxlist = _brief.maxdict = 12


@contextmanager
def serving(folders, commands):
    """A server in each folder. Any that still runs afterwards is killed."""
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            starts = [pool.submit(Server, f, PLAYBOOK, c) for f, c in zip(folders, commands)]
        for start in starts:
            if not start.exception():
                stack.callback(start.result().kill)
        yield [start.result() for start in starts]


class Pair:
    def __init__(self, servers=(), kept=frozenset()):
        self.aliases = [Aliases(kept), Aliases(kept)]
        self._earlier, self._count = deque(maxlen=5), 0
        self.attach(servers)

    def attach(self, servers):
        self.servers, self._wires = servers, {}

    def send(self, wire, requests, cuts=()):
        """Pipelines the requests, and gives the replies with aliases in them.

        `cuts` are fractions of the pipeline's length, at which it is cut into separate writes.
        """
        __tracebackhide__ = True
        if wire not in self._wires:
            self._wires[wire] = [wire(server) for server in self.servers]
        sides = list(zip(self._wires[wire], self.aliases))
        data = [b"".join(w.encode(aliases.reveal(r)) for r in requests) for w, aliases in sides]
        for start, end in pairwise([0, *sorted(cuts), 1]):
            if start:
                # So that the pieces are likely to be read apart. No reply depends on it.
                time.sleep(0.0005)
            for (each, _), whole in zip(sides, data):
                each.socket.sendall(whole[int(start * len(whole)) : int(end * len(whole))])
        replies = []
        for at, request in enumerate(requests, 1):
            place = f"{wire.__name__}, {at} of {len(requests)} in a pipeline with {len(cuts)} cuts"
            replies.append(self._agreed(place, request, *(_read(*s, request) for s in sides)))
        return replies

    def run(self, *words):
        __tracebackhide__ = True
        return self.send(Resp, [list(words)])[0]

    def define(self, head, **options):
        __tracebackhide__ = True
        assert self.run(f"{head} ({json.dumps(options)})") == b"+OK\r\n"

    def show(self, statement, *columns):
        """For a SHOW, which may gain columns, and has some that tell the time."""
        __tracebackhide__ = True
        found = [[{c: row[c] for c in columns} for row in s.run(statement)] for s in self.servers]
        return json.loads(self._agreed("Resp", statement, *map(json.dumps, found)))

    def counters(self, table):
        __tracebackhide__ = True
        return self.show(f"SHOW TABLES LIKE '{table}'", *COUNTERS)[0]

    def await_counters(self, table, **wanted):
        """For what a server does in its own time."""
        __tracebackhide__ = True
        for name, server in zip(("release", "build"), self.servers):
            try:
                eventually(lambda s=server: wanted.items() <= s.status(table).items())
            except AssertionError:
                pytest.fail(f"The {name} never reached {wanted}: {server.status(table)}")

    def _agreed(self, place, request, released, built):
        __tracebackhide__ = True
        self._count += 1
        if released != built:
            at = next(n for n, (a, b) in enumerate(zip_longest(released, built)) if a != b)
            near = slice(max(0, at - 150), at + 250)
            lines = [
                f"The replies to request {self._count} ({place}) differ from byte {at}.",
                *(f"earlier: {_brief.repr(each)}" for each in self._earlier),
                f"request: {_brief.repr(request)}",
                f"release: {released[near]!r} (of {len(released)} bytes)",
                f"build:   {built[near]!r} (of {len(built)} bytes)",
            ]
            pytest.fail("\n".join(lines))
        self._earlier.append(request)
        return released


def _read(wire, aliases, request):
    try:
        return aliases.hide(wire.read(request), wire.table_in(request))
    except (OSError, ValueError) as failure:
        # With the port, so that two failures never count as agreement.
        return f"{failure!r} on port {wire.socket.getsockname()[1]}".encode()
