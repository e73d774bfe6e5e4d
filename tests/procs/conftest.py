import json
from itertools import count

import pytest

_numbers = count()


class Graph:
    """Tables a, b and c on the shared server, under names of their own, and procs between them."""

    def __init__(self, server):
        self.server, self.client = server, server.redis()
        self.a, self.b, self.c = (server.table(Size=5, BufferSize=2) for _ in range(3))

    def proc(self, kind, **options):
        name = f"p{next(_numbers)}"
        self.server.run(f"CREATE PROC {kind} {name} ({json.dumps({'Src': self.a} | options)})")
        return name

    def push(self, *rows, table=None):
        return self.client.rpush(table or self.a, *map(json.dumps, rows))

    def held(self, table):
        """Without the columns that every row has."""
        return [own(row) for row in self.server.run(f"PEEK * FROM {table}")]

    def status(self, proc):
        return self.server.run(f"SHOW PROCS LIKE '{proc}'")[0]


def own(row):
    return {name: value for name, value in row.items() if name not in ("u_id", "u_created_at")}


@pytest.fixture
def g(server):
    return Graph(server)
