"""The accounts, DSNs and kinds of TLS with which a transfer connects."""

import pytest
import redis
import trustme

from tests.support import services
from tests.support.process import free_port
from tests.workers.conftest import FarMariadb
from tests.workers.stand_ins import Gate


@pytest.fixture
def push(server, table):
    def push(remote, **options):
        server.push(table, {"n": "1"})
        options |= {"Mode": "1_WAY_PUSH", "RemoteTable": remote, "MaxRuns": 1}
        server.start_worker("MYSQL_DATA_TRANSFER", table, **options)
        return server.await_worker(table, Runs=1)

    return push


def dsn_of_own_user(far):
    return f"mysql://{far.database}:pw1@127.0.0.1:{far.port}/{far.database}"


@pytest.mark.parametrize("on_table", [True, False])
def test_an_account_that_may_only_insert_can_push(mariadb, push, on_table):
    remote, user = mariadb.table("n JSON"), f"{mariadb.database}@127.0.0.1"
    mariadb.sql(f"CREATE USER {user} IDENTIFIED BY 'pw1'")
    mariadb.sql(f"GRANT INSERT ON {remote if on_table else '*'} TO {user}")
    assert push(remote, RemoteDsn=dsn_of_own_user(mariadb))["LastError"] == ""
    assert mariadb.rows(remote) == [{"n": '"1"'}]


def test_a_missing_table_is_named_by_the_server(mariadb, push):
    assert "MySQL error 1146" in push("missing", **mariadb.options())["LastError"]


def test_an_ed25519_login(mariadb, push):
    mariadb.sql("INSTALL SONAME 'auth_ed25519'")
    user = f"{mariadb.database}@127.0.0.1"
    mariadb.sql(f"GRANT ALL ON *.* TO {user} IDENTIFIED VIA ed25519 USING PASSWORD('pw1')")
    assert push(mariadb.table(), RemoteDsn=dsn_of_own_user(mariadb))["Delivered"] == 1


@pytest.mark.parametrize(
    "form",
    [
        "mysql://root@{}/{}?charset=utf8mb4",
        "root@tcp({})/{}?charset=utf8mb4,utf8&parseTime=True&loc=UTC",
    ],
)
def test_a_dsn_may_have_parameters_that_change_nothing(mariadb, push, form):
    dsn = form.format(f"127.0.0.1:{mariadb.port}", mariadb.database)
    assert push(mariadb.table(), RemoteDsn=dsn)["Delivered"] == 1


@pytest.mark.parametrize("query", ["tls=true", "ssl-mode=REQUIRED", "charset=latin1", "loc=Local"])
def test_no_other_parameter_is_ignored(push, query):
    with pytest.raises(redis.ResponseError, match="takes only the parameters"):
        push("t", RemoteDsn=f"mysql://u@127.0.0.1:{free_port()}/d?charset=utf8&{query}")


def test_a_server_that_is_not_mysql_is_no_internal_error(push, keep):
    gate = keep(Gate(0))
    gate.mode = b"\3\0\0\0abc"
    assert "cannot log in" in push("t", Host=f"127.0.0.1:{gate.port}")["LastError"]


def test_tls_never_falls_back_to_the_clear(far_uniform, push):
    shown = push(remote := far_uniform.table(), Tls=True, **far_uniform.options())
    assert ("SSL is required" in shown["LastError"], far_uniform.held(remote)) == (True, 0)


@pytest.fixture(scope="module")
def misnamed(tmp_path_factory):
    """The port and CaFile of a server whose certificate, like MySQL's own, is for no real host."""
    folder, authority = tmp_path_factory.mktemp("misnamed"), trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(folder / "ca.pem"))
    certificate = authority.issue_cert("auto-generated.invalid")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := str(folder / "server.pem"))
    with services.mariadb(folder, f"--ssl-cert={pem}", f"--ssl-key={pem}") as port:
        yield port, ca_file


@pytest.mark.parametrize(
    ("verify_host", "is_its_authority", "delivered"),
    [(True, True, 0), (False, True, 1), (False, False, 0)],
)
def test_without_verify_host_the_authority_is_still_verified(
    misnamed, authority, keep, push, verify_host, is_its_authority, delivered
):
    far, ca_file = (
        keep(FarMariadb(misnamed[0])),
        misnamed[1] if is_its_authority else authority.file,
    )
    shown = push(far.table(), CaFile=ca_file, VerifyHost=verify_host, **far.options())
    assert shown["Delivered"] == delivered
    assert delivered or "certificate verify failed" in shown["LastError"]


def test_verify_host_cannot_be_false_with_the_systems_authorities(push):
    with pytest.raises(redis.ResponseError, match="only with a CaFile"):
        push("t", Host=f"127.0.0.1:{free_port()}", Tls=True, VerifyHost=False)
