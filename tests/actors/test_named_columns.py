"""A pop leaves a row that has none of the columns that it names."""

import json

import pytest

from uniform.grammar.errors import UniformError


def warnings(db):
    return [row["Message"] for row in db.run("SHOW WARNINGS")]


def encrypt(db, table):
    db.run(
        f"CREATE PROC ENCRYPT_WRITE e ({{Src:'{table}', EncryptFields:'card', EncryptKey:'k'}})",
        f"CREATE PROC DECRYPT_ON_READ d ({{Src:'{table}', DecryptFields:'card', DecryptKey:'k'}})",
    )


@pytest.mark.parametrize("verb", ["SELECT", "PEEK"])
@pytest.mark.parametrize("column", ["knid", "kind->>'$.a'", "data->>'$.knid'", "data->>'$.a[1]'"])
def test_a_misspelt_column_takes_nothing_and_warns(db, verb, column):
    db.push("t", *[{"kind": "x", "data": {"a": [0]}}] * 3)
    assert db.run(f"{verb} {column} FROM t LIMIT 2") == []
    assert warnings(db) == ["3 rows were left in the table, having none of the selected columns"]
    assert (db.run("LLEN t"), warnings(db)) == (3, [])


def test_one_column_is_enough_even_if_it_is_null(db):
    db.push("t", {"c": 1}, {"a": None}, {"b": {"x": None}}, {"b": {}}, {"a": 2})
    assert db.column("SELECT a, b->>'$.x' FROM t", "a") == [None, None, 2]
    assert db.column("PEEK * FROM t", "c") == [1, None]
    assert (len(db.run("SELECT knid, u_id FROM t")), warnings(db)) == (2, [])


def test_rows_that_where_rules_out_are_not_warned_about(db):
    db.push("t", {"n": 1}, {"n": 2, "a": 3})
    assert (db.run("SELECT a FROM t WHERE n = 2"), warnings(db)) == ([{"a": 3}], [])


def test_the_columns_that_a_lease_adds_count_only_if_they_are_named(db):
    db.push("t", {"n": 1})
    assert db.run("SELECT knid FROM t LEASE 100") == []
    assert len(db.run("SELECT u_receipt FROM t LEASE 100")) == 1


@pytest.mark.parametrize("has_procs", [False, True])
def test_a_waiter_waits_for_a_row_that_has_the_column(db, has_procs):
    if has_procs:
        encrypt(db, "t")
    db.push("t", {"card": {"n": 0}})
    waiter = db.start("SELECT card->>'$.pin' AS pin FROM t WAIT 1000")
    db.push("t", {"card": {"n": 1}}, {"n": 2})
    assert not waiter.done
    db.push("t", {"card": {"pin": 3}})
    assert (waiter.value, db.run("LLEN t")) == ([{"pin": 3}], 3)
    assert [number for number, _ in waiter.session.warnings] == [1054]
    db.audit()


@pytest.mark.parametrize("has_procs", [False, True])
def test_it_holds_back_its_fifo_group(db, has_procs):
    db.run("CREATE TABLE q.fifo")
    if has_procs:
        encrypt(db, "q.fifo")
    for n, (group, key) in enumerate([("a", "x"), ("a", "pin"), ("b", "pin")]):
        ids = {"MessageGroupId": group, "MessageDeduplicationId": str(n)}
        db.push("q.fifo", {"card": {key: n}} | ids)
    assert db.column("SELECT card->>'$.pin' AS n FROM q.fifo") == [2]
    assert db.column("SELECT * FROM q.fifo", "card") == [{"x": 0}, {"pin": 1}]


def test_a_column_that_a_patch_adds_counts_and_one_that_it_removes_does_not(db):
    patch = json.dumps({"via": "t", "n": None})
    db.run(
        "CREATE TABLE u", f"CREATE PROC DEFLECT_READ p ({{Src: 't', Dest: 'u', Patch: {patch}}})"
    )
    db.push("u", {"n": 1}, {"n": 2})
    for column in ("n", "knid"):
        assert (db.run(f"SELECT {column} FROM t LIMIT 1"), len(warnings(db))) == ([], 1)
    assert db.run("SELECT via FROM t") == [{"via": "t"}] * 2


def test_a_path_into_an_encrypted_column_is_looked_for_only_so_long(db):
    encrypt(db, "t")
    pop = "SELECT card->>'$.pin' AS n FROM t LIMIT 1"
    db.push("t", {"card": {}}, {"card": {}}, {"card": {"pin": 7}})
    assert db.column(pop) == [7]
    db.push("t", *[{"card": {}}] * 100)
    with pytest.raises(UniformError, match="first 100 rows have none of the selected columns"):
        db.run(pop)
    assert db.run("LLEN t") == 102


def test_a_workers_query_leaves_such_rows(db):
    db.run("CREATE TABLE u")
    db.push("t", {"m": 1}, {"n": 2})
    store = "INSERT INTO u (n) VALUES (${n})"
    db.start_worker("EXEC_QUERY", Query="SELECT n FROM t", ExecQuery=store, FrequencyMs=0)
    db.advance(5000)
    assert (db.column("PEEK * FROM u"), db.column("PEEK * FROM t", "m")) == ([2], [1])
    assert db.worker()["Failed"] == 0


def test_mysql_clients_get_the_warning(server, table):
    server.push(table, {"kind": "a"}, {"kind": "b"})
    connection = server.mysql()
    cursor = connection.cursor()
    assert (cursor.execute(f"SELECT knid FROM {table} LIMIT 2"), cursor.warning_count) == (0, 1)
    assert [warning[1] for warning in connection.show_warnings()] == [1054]
    assert (cursor.execute(f"SELECT kind FROM {table}"), cursor.warning_count) == (2, 0)


@pytest.mark.parametrize("ending", ["", "LIMIT 1", "LEASE 1000"])
def test_a_row_that_is_left_is_not_mirrored(db, ending):
    encrypt(db, "t")
    db.run("CREATE TABLE u", "CREATE PROC MIRROR_ON_READ m ({Src: 't', Dest: 'u'})")
    db.push("t", {"n": 0}, {"n": 1, "card": {}}, {"n": 2, "card": {"pin": 7}})
    for found in ([7], []):
        assert db.column(f"SELECT card->>'$.pin' AS n FROM t {ending}") == found
        assert (db.column("PEEK * FROM u"), db.column("PEEK * FROM t")) == ([2], [0, 1])
    db.audit()
