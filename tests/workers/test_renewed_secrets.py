"""A credential that comes from a file follows that file."""

import json
from base64 import b64encode

import boto3
import pytest

from tests.support.process import eventually
from tests.workers.conftest import Mailbox
from tests.workers.test_web_sinks import web  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def secret(tmp_path):
    (file := tmp_path / "secret").write_text("first-secret\n")
    return file


def web_sinks(url, secret):
    storage = {"Endpoint": url, "Bucket": "b", "AccessKey": "a", "SecretKey": "dummy"}
    return {
        "HTTP": {"Url": url, "Headers": {"Authorization": secret}},
        "SLACK": {"ApiUrl": url, "Token": secret, "Channel": "C1"},
        "PAGERDUTY": {"ApiUrl": url, "RoutingKey": secret},
        "ELASTICSEARCH": {"Host": url, "EsIndex": "i", "ApiKey": secret},
        "CLOUD_STORAGE": storage | {"SessionToken": secret},
    }


@pytest.mark.parametrize("kind", web_sinks("", ""))
def test_each_request_has_what_the_file_last_held(server, table, web, secret, kind):
    def sent():
        before = len(web.requests)
        server.push(table, {})
        [request] = eventually(lambda: web.requests[before:])
        return f"{request.headers}{request.body}"

    web.answer = lambda _: (202 if kind == "PAGERDUTY" else 200, {"ok": True})
    server.start_worker(f"PUSH_TO_{kind}", table, **web_sinks(web.url, {"File": str(secret)})[kind])
    assert "first-secret" in sent()
    secret.write_text("second-secret\n")
    assert "second-secret" in sent()
    secret.unlink()
    assert "second-secret" in sent()


def test_a_renewed_secret_is_masked_when_it_is_quoted_back(server, table, web, secret):
    web.answer = lambda request: (400, f"no {json.loads(request.body)['routing_key']}".encode())
    options = {"ApiUrl": web.url, "RoutingKey": {"File": str(secret)}}
    server.start_worker("PUSH_TO_PAGERDUTY", table, **options)
    secret.write_text("second-secret")
    server.push(table, {})
    assert eventually(lambda: server.worker(table)["LastError"]).endswith(": no ***")


def test_a_search_password(server, table, web, secret):
    options = {"Host": web.url, "EsIndex": "i", "User": "u", "Password": {"File": str(secret)}}
    server.start_worker("PUSH_TO_ELASTICSEARCH", table, **options)
    secret.write_text("second")
    server.push(table, {})
    login = eventually(lambda: web.requests)[0].headers["Authorization"]
    assert login == f"Basic {b64encode(b'u:second').decode()}"


def test_temporary_credentials_from_minio(server, table, bucket, tmp_path):
    files = {name: tmp_path / name for name in ("AccessKey", "SecretKey", "SessionToken")}
    for file in files.values():
        file.write_text("lapsed")
    references = {name: {"File": str(file)} for name, file in files.items()}
    server.start_worker("PUSH_TO_CLOUD_STORAGE", table, **bucket.options | references)
    server.push(table, {})
    eventually(lambda: server.worker(table)["Failed"])
    session = boto3.Session(bucket.options["AccessKey"], bucket.options["SecretKey"])
    sts = session.client("sts", "us-east-1", endpoint_url=bucket.options["Endpoint"])
    role = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test")
    for file, name in zip(files.values(), ("AccessKeyId", "SecretAccessKey", "SessionToken")):
        file.write_text(role["Credentials"][name])
    server.await_worker(table, Delivered=1)
    assert len(bucket.objects()) == 1


def test_a_mail_password(server, table, keep, authority, secret):
    box = keep(Mailbox(tls_context=authority.context))
    where = {"SmtpHost": "127.0.0.1", "SmtpPort": box.port, "CaFile": authority.file}
    who = {"From": "a@example.com", "To": "b@example.com", "SmtpUser": "ops"}
    server.start_worker("PUSH_TO_EMAIL", table, SmtpPass={"File": str(secret)}, **where, **who)
    secret.write_text("hunter2")
    server.push(table, {})
    server.await_worker(table, Delivered=1)


@pytest.mark.parametrize("option", ["Password", "RemoteDsn"])
def test_a_mysql_password(server, table, mariadb, secret, option):
    user, host = mariadb.database, f"127.0.0.1:{mariadb.port}"
    mariadb.sql(f"GRANT ALL ON *.* TO {user}@127.0.0.1 IDENTIFIED BY 'second'")
    form = "{}" if option == "Password" else f"mysql://{user}:{{}}@{host}/{user}"
    options = {"Host": host, "User": user, "DatabaseName": user} if option == "Password" else {}
    options |= {"Mode": "1_WAY_PUSH", "RemoteTable": mariadb.table(), option: {"File": str(secret)}}
    secret.write_text(form.format("first"))
    server.start_worker("MYSQL_DATA_TRANSFER", table, **options)
    secret.write_text(form.format("second"))
    server.push(table, {"n": 1})
    server.await_worker(table, Delivered=1)
