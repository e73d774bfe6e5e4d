"""What the page's requests do with odd rows and bad input. No browser is needed."""

import gzip
import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.dashboard.page import ADMIN, dead_letter, options
from tests.support.process import SERVERS, Server

KEY = "ab" * 32


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), SERVERS + ADMIN)
    yield server
    assert server.stop() == 0


def send(server, target, body=None, **headers):
    """Gives the answer, or a refusal's status and text."""
    request = Request(f"http://127.0.0.1:{server.port_of('ADMIN')}/api/{target}", body, headers)
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=20) as response:
            return json.load(response)
    except HTTPError as refusal:
        return f"{refusal.code} {refusal.read().decode()}"


def look(server, what, **query):
    return send(server, f"{what}?{urlencode(query)}")


def change(server, action, **fields):
    return send(server, action, json.dumps(fields).encode())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"where": "n = 1; TRUNCATE t0"}, "400"),
        ({"where": "n = 1 LIMIT 1"}, "no LIMIT"),
        ({"where": "n = 1) OR (1 = 1"}, "400"),
        ({"where": "-- nothing"}, "400"),
        ({"where": "SLEEP(9999) > 0"}, "cannot SLEEP"),
        ({"wher": "n = 1"}, "unknown field"),
        ({"where": 1}, "400"),
        ({"state": "redy"}, "no state called redy"),
        ({"id": "not json"}, "400 id:"),
        ({"count": -1}, "negative"),
        ({"counted_at": 10**30}, "not a time"),
    ],
)
def test_what_is_not_understood_deletes_nothing(server, table, fields, cause):
    server.push(table, {"n": 1}, {"n": 2})
    assert cause in change(server, "delete", table=table, **fields)
    assert server.status(table)["Ready"] == 2


@pytest.mark.parametrize("body", [b"[]", b"{", b"\xff", b"[" * 100_000])
def test_a_body_that_is_no_object_is_refused(server, table, body):
    assert send(server, f"delete?table={table}", body).startswith("400")


@pytest.mark.parametrize("action", ["redrive", "run", "edit", "delete", "push", "pause", "resume"])
def test_no_change_comes_by_get_or_from_another_origin(server, action):
    assert send(server, action).startswith("405")
    assert send(server, action, b"{}", Origin="http://elsewhere.example").startswith("403")


def test_an_or_in_the_filter_does_not_escape_the_state(server, table):
    server.push(table, {"n": 1}, {"n": 2, "u_delay_ms": 600_000})
    assert change(server, "delete", table=table, state="delayed", where="n = 2 OR n = 1") == 1
    assert server.run(f"PEEK n FROM {table}") == [{"n": 1}]


def test_an_action_does_not_reach_a_state_that_was_not_chosen(server, table):
    to = server.table()
    server.push(table, dead_letter(to), {"u_delay_ms": 600_000})
    for action, state in (("redrive", "delayed"), ("run", "ready")):
        assert look(server, "preview", table=table, state=state, action=action)["count"] == 0
        assert change(server, action, table=table, state=state) == 0


@pytest.mark.parametrize("action", ["delete", "edit", "redrive"])
@pytest.mark.parametrize(
    "dated", [{}, {"u_created_at": "2001-01-01T00:00:00Z"}], ids=["new", "old"]
)
def test_a_row_that_came_after_the_count_takes_no_counted_rows_place(server, table, action, dated):
    to = server.table()
    server.push(table, {"n": 1}, {"n": 2, "u_created_at": "2999-01-01T00:00:00Z"})
    seen = look(server, "preview", table=table, action=action)
    server.push(table, {"n": 3, "u_priority": 1} | dated)
    agreed = {"count": seen["count"], "counted_at": seen["countedAt"]}
    assert change(server, action, table=table, to=to, text='{"n": 0}', **agreed) == 2
    assert [row["n"] for row in server.run(f"PEEK n FROM {table}") if row["n"]] == [3]


def test_beside_a_producer_the_rows_that_were_counted_are_deleted(server, table):
    producer, done = server.redis(), Event()

    def produce():
        while not done.is_set():
            producer.rpush(table, "{}")

    with ThreadPoolExecutor() as pool:
        pool.submit(produce)
        try:
            for _ in range(10):
                seen = look(server, "preview", table=table, action="delete")
                assert (
                    change(server, "delete", table=table, counted_at=seen["countedAt"])
                    == seen["count"]
                )
        finally:
            done.set()


def test_an_old_row_that_was_moved_in_after_the_count_is_not_deleted(server, table):
    other = server.table()
    server.push(other, {"n": 1})
    server.push(table, {"n": 2})
    seen = look(server, "preview", table=table, action="delete")
    server.run(f"RPOP {table}")
    server.run(f"REDRIVE {other} TO {table}")
    assert change(server, "delete", table=table, count=1, counted_at=seen["countedAt"]) == 0
    assert server.run(f"PEEK n FROM {table}") == [{"n": 1}]


@pytest.mark.parametrize("where", ["u_last_error IS NULL", "u_attempt = 0", "u_state = 'ready'"])
def test_a_redrive_refuses_a_condition_that_its_count_would_read_otherwise(server, table, where):
    server.push(table, dead_letter(server.table()))
    assert "cannot choose" in look(server, "preview", table=table, action="redrive", where=where)
    assert "cannot choose" in change(server, "redrive", table=table, where=where, count=1)
    assert server.status(table)["Ready"] == 1


def test_an_action_on_one_row_is_refused_if_another_cannot_be_told_from_it(server, table):
    created = "2024-01-01T00:00:00Z"
    server.push(table, *({"u_id": u_id, "u_created_at": created} for u_id in (7, "7")))
    refusal = look(server, "preview", table=table, action="delete", id=7, created=created)
    assert refusal.startswith("400 2 rows have this u_id")


@pytest.mark.parametrize("u_id", [7, 2**70, "é'\"", {"a": [1]}, True])
def test_any_u_id_opens_its_row(server, table, u_id):
    server.push(table, {"n": 1}, {"u_id": u_id, "n": 2})
    row_id = look(server, "rows", table=table)["rows"][1]["id"]
    assert json.loads(look(server, "row", table=table, id=row_id)["json"])["n"] == 2
    assert change(server, "delete", table=table, id=row_id) == 1
    assert look(server, "row", table=table, id=row_id) is None


@pytest.mark.parametrize(
    ("data", "form", "shown", "is_editable"),
    [
        (b"a=1&b=2", "text", "a=1&b=2", True),
        (b"a\r\nb", "text", "a\r\nb", False),
        (b"[1.10]", "JSON", "[\n  1.10\n]", True),
        (b"[" * 5000, "text", "[" * 5000, True),
        (gzip.compress(b"{}"), "JSON, gunzipped", "{}", False),
        (b"\xff\x00", "2 bytes in hex", "ff 00", False),
        (gzip.compress(b"a" * 9_000_000), "the first 4,096 in hex", "1f 8b", False),
    ],
    ids=range(7),
)
def test_bodies_are_decoded(server, table, data, form, shown, is_editable):
    server.push(table, {"u_id": 1, "u_body": b64encode(data).decode()})
    body = look(server, "row", table=table, id=1)["body"]
    assert (body["form"][-len(form) :], body["shown"][: len(shown)]) == (form, shown)
    assert (body["editable"] is not None) == is_editable


def test_an_edit_sets_only_what_changed(server, table):
    server.push(table, {"a": 1, "b": 1, "c": 1})
    server.run(f"UPDATE {table} SET b = 'since'")
    edit = {"table": table, "original": '{"a": 1, "b": 1, "c": 1}'}
    assert "c cannot be removed" in change(server, "edit", **edit, text='{"a": 2, "b": 1}')
    assert "nothing was changed" in change(server, "edit", **edit, text=edit["original"])
    assert change(server, "edit", **edit, text='{"a": true, "b": 1, "c": {"d": []}}') == 1
    assert server.run(f"PEEK a, b, c FROM {table}") == [{"a": True, "b": "since", "c": {"d": []}}]


def test_read_procs_apply_to_the_browser(server, table):
    server.push(table, {"u_id": 1, "card": "4111-1111"})
    block = options(Src=table, EncryptKey=KEY, EncryptFields="card")
    server.run(f"CREATE PROC ENCRYPT_ON_READ hide_{table} {block}")
    assert "4111-1111" not in str(
        [look(server, what, table=table, id=1) for what in ("rows", "row")]
    )
    for what in ("rows", "preview"):
        assert "encrypts" in look(server, what, table=table, where="card > '4'", action="delete")


def test_rows_that_a_deflected_read_finds_are_not_passed_off_as_the_tables(server, table):
    other = server.table()
    server.push(other, {"n": 1})
    server.run(f"CREATE PROC DEFLECT_READ away_{table} {options(Src=table, Dest=other)}")
    assert look(server, "rows", table=table) == {"rows": [], "matches": 0, "isDeflected": True}
    assert "to another table" in look(server, "preview", table=table, action="delete")


def test_a_buffers_rows_can_be_read_and_deleted(server):
    table = server.table(BufferSize=9)
    server.run(f"CREATE PROC BUFFER_CATCH catch_{table} {options(Src=table)}")
    assert change(server, "push", table=table, text='{"n": 1}') == 1
    [row] = look(server, "rows", table=table, state="buffered", where="n = 1")["rows"]
    assert row["preview"] == '{"n": 1}'
    assert look(server, "state", table=table)["table"]["mayInBuffer"] == ["peek", "delete"]
    assert change(server, "delete", table=table, state="buffered", id=row["id"]) == 1


def test_the_server_refuses_what_a_role_is_not_offered(serve):
    server = serve("CREATE TABLE t; CREATE TABLE hidden; CREATE TABLE spare")
    server.run("START WORKER CRON w ({Table: 't', Cron: '@yearly'})")
    server.push("t", dead_letter("hidden"))
    server.run("CREATE USER ann ({Password: 'a', Role: 'read', Tables: 't, spare'})")
    ann = {"Authorization": "Basic " + b64encode(b"ann:a").decode()}
    body = json.dumps({"table": "t", "worker": "w", "text": '{"n": 1}'}).encode()
    for action in ("redrive", "run", "edit", "delete", "push", "pause", "resume"):
        assert send(server, action, body, **ann).startswith("403")
    server.run("ALTER USER ann ({Role: 'readwrite'})")
    assert send(server, "rows?table=t", **ann)["rows"][0]["mayGoBack"] is False
    assert send(server, "preview?table=t&action=redrive", **ann)["tables"] == ["spare"]
