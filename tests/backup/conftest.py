import subprocess
from functools import partial

import pytest

from tests.support.process import UNIFORM
from uniform.actors.journal.folder import Folder
from uniform.client.blocking import Client, dial_unix
from uniform.grammar.values import from_json


def tool(folder, *arguments, given=b"", **how):
    """The real command. Gives its status, its output and its errors."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how
    done = subprocess.run(
        [UNIFORM, *map(str, arguments)], cwd=folder, input=given, timeout=120, **streams
    )
    return done.returncode, done.stdout, (done.stderr or b"").decode()


def documents_in(folder):
    """By table, the rows that a start from this folder would have."""
    tables = Folder(folder).load().tables
    return {
        table.definition.name: [from_json(table.lanes.row(n).document()) for n in table.lanes.ids()]
        for table in tables.values()
        if table.definition
    }


@pytest.fixture
def attach(keep):
    """Gives a client, with which to call a tool's function in this process."""

    def attach(server, socket="uniform-data/test/admin.sock"):
        client = keep(Client(partial(dial_unix, server.folder / socket)))
        client.run("VERSION")
        return client

    return attach
