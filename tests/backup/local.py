"""The tools against a database in the test's own process, on its fake clock."""

import io
import json
from itertools import count

from tests.support.local import Job
from uniform.actors.session.execute import execute
from uniform.client.blocking import Client, Refused
from uniform.grammar.errors import UniformError
from uniform.protocols.resp import codec
from uniform.protocols.resp.commands import translate
from uniform.tools.exporting import export_rows
from uniform.tools.importing import import_rows

_numbers = count()


class LocalClient(Client):
    """While it waits for an answer it calls `meanwhile`, which must let the database work."""

    def __init__(self, db, meanwhile=None):
        super().__init__(None)
        self.db, self.session, self.meanwhile = db, db.new_session(), meanwhile or db.advance

    def run(self, statement):
        return self.call(f"/**/{statement}")

    def send(self, words):
        self._step = translate(words, self.db.context.plans)
        self.job = Job(self.session, execute(self.session, self._step.statement))

    def receive(self):
        for turn in range(1, 10_000):
            if self.job.done:
                break
            self.meanwhile()
            # For a job that has paused, as any may on a busy machine, and waits for a timer.
            if turn % 300 == 0:
                self.db.advance(5)
        [outcome] = self.job.outcomes
        if isinstance(outcome, UniformError):
            raise Refused(str(outcome))
        self._replies = io.BytesIO(self._step.shape(outcome, 2) or codec.OK)
        return super().receive()


def exported(db, folder, client=None, **how):
    path = folder / f"{next(_numbers)}.jsonl"
    count = export_rows(client or LocalClient(db), path, **how)
    assert count == path.read_bytes().count(b"\n")
    return path.read_bytes()


def imported(db, folder, data, table=None, **how):
    """How many rows went in, or else the message, without the file's name."""
    (path := folder / f"{next(_numbers)}.jsonl").write_bytes(data)
    try:
        return import_rows(LocalClient(db), path, table, **how)
    except SystemExit as stop:
        return stop.code.removeprefix(f"{path}:")


def lines_in(export):
    return list(map(json.loads, export.splitlines()))
