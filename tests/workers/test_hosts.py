"""The names of hosts, theirs and ours, and TLS to them."""

import os
import shutil
import ssl

import pytest
import redis
import trustme

from tests.support.process import UNIFORM, free_port
from tests.support.programs import program
from tests.workers import stand_ins
from tests.workers.conftest import Mailbox

CLOSED = f"127.0.0.1:{free_port()}"
HOSTS = "127.0.0.1 localhost order_api my--bucket.s3.test other.test\n"
MAIL = {"From": "a@example.com", "To": "b@example.com"}
KEYS = {"AccessKey": "dummy-access", "SecretKey": "dummy-secret"}


@pytest.fixture
def ship(launch, tmp_path):
    """From a server that has its own /etc/hosts, whose names all lead to loopback."""

    def ship(kind, own_name="box", **options):
        (tmp_path / "hosts").write_text(HOSTS)
        script = f'mount --bind hosts /etc/hosts && hostname {own_name} && exec {UNIFORM} "$@"'
        private = program("unshare"), "--map-root-user", "--mount", "--uts"
        server = launch("CREATE TABLE t", "--memory", command=(*private, "sh", "-c", script, "sh"))
        server.push("t", {})
        server.start_worker(f"PUSH_TO_{kind}", "t", MaxRuns=1, **options)
        return server.await_worker("t", Runs=1)

    return ship


@pytest.fixture
def https(keep, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("*.s3.test").configure_cert(context)
    context.sni_callback = lambda _, name, __: web.names.append(name)
    web = keep(stand_ins.WebService(context))
    web.ca_file, web.names = str(tmp_path / "ca.pem"), []
    authority.cert_pem.write_to_path(web.ca_file)
    return web


def test_http_to_a_name_that_idna_refuses(ship, keep):
    web = keep(stand_ins.WebService())
    assert ship("HTTP", Url=f"http://order_api:{web.port}/")["Delivered"] == 1
    assert web.requests[0].headers["Host"] == f"order_api:{web.port}"


def test_search_at_a_name_that_idna_refuses(ship, keep):
    search = keep(stand_ins.WebService())
    search.answer = lambda _: (201, {})
    assert ship("ELASTICSEARCH", Host=f"order_api:{search.port}", EsIndex="i")["Delivered"] == 1


def test_fastcgi_at_a_name_that_idna_refuses(ship, fpm_port, tmp_path):
    (script := tmp_path / "a.php").write_text("<?php")
    shown = ship("FASTCGI", Host="order_api", Port=fpm_port, ScriptFilename=str(script))
    assert shown["Delivered"] == 1


def test_https_to_a_bucket_whose_name_idna_refuses(ship, https):
    where = {"Endpoint": f"s3.test:{https.port}", "Bucket": "my--bucket", "Addressing": "virtual"}
    assert ship("CLOUD_STORAGE", CaFile=https.ca_file, **where, **KEYS)["Delivered"] == 1
    assert https.names == ["my--bucket.s3.test"]


@pytest.mark.parametrize("host", ["other.test", "order_api", "127.0.0.1"])
def test_a_trusted_certificate_for_another_host_is_refused(ship, https, host):
    shown = ship("HTTP", Url=f"https://{host}:{https.port}", CaFile=https.ca_file)
    assert (f"it is not for {host}" in shown["LastError"], https.requests) == (True, [])


def test_the_systems_authorities_are_not_loaded_for_each_connection(
    launch, keep, authority, tmp_path
):
    system = shutil.copy(authority.file, tmp_path / "system.pem")
    server = launch("CREATE TABLE t", env=os.environ | {"SSL_CERT_FILE": str(system)})
    web = keep(stand_ins.WebService(authority.context))
    web.answer = lambda _: (200, b"", ("Connection", "close"))
    server.start_worker("PUSH_TO_HTTP", "t", Url=web.url)
    for count in (1, 2):
        server.push("t", {})
        server.await_worker("t", Delivered=count)
        system.unlink(missing_ok=True)
    assert web.requests[0].client != web.requests[1].client


def test_slack_cannot_name_an_upload_without_tls(ship, keep, authority):
    api, plain = keep(stand_ins.WebService(authority.context)), keep(stand_ins.WebService())
    api.answer = lambda _: (200, {"ok": True, "upload_url": plain.url, "file_id": "F"})
    options = {"ApiUrl": api.url, "CaFile": authority.file, "Token": "xoxb", "Channel": "C1"}
    assert (ship("SLACK", TextOnly=False, **options)["Delivered"], plain.requests) == (0, [])


class NotingMailbox(Mailbox):
    async def handle_DATA(self, server, session, envelope):
        self.greeted_as = session.host_name
        return await super().handle_DATA(server, session, envelope)


@pytest.mark.parametrize(("ours", "greeting"), [("box", "[127.0.0.1]"), ("a.test", "a.test")])
def test_ehlo_gives_a_full_name_or_an_address(ship, keep, ours, greeting):
    box = keep(NotingMailbox())
    ship("EMAIL", ours, SmtpHost="127.0.0.1", SmtpPort=box.port, **MAIL)
    assert box.greeted_as == greeting


@pytest.mark.parametrize("tls", ["auto", "none"])
def test_mail_goes_to_another_host_in_the_clear_only_if_told_to(ship, keep, tls):
    box = keep(Mailbox())
    shown = ship("EMAIL", SmtpHost="other.test", SmtpPort=box.port, SmtpTls=tls, **MAIL)
    assert len(box.messages) == (tls == "none")
    assert ('"SmtpTls": "none"' in shown["LastError"]) == (tls == "auto")


def test_mail_with_a_ca_file_never_goes_in_the_clear(ship, keep, authority):
    box = keep(Mailbox())
    shown = ship("EMAIL", SmtpHost="127.0.0.1", SmtpPort=box.port, CaFile=authority.file, **MAIL)
    assert ("offers no STARTTLS" in shown["LastError"], box.messages) == (True, [])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("HTTP", {"Url": f"http://{CLOSED}"}),
        ("ELASTICSEARCH", {"Host": CLOSED, "EsIndex": "i"}),
        ("CLOUD_STORAGE", {"Endpoint": f"http://{CLOSED}", "Bucket": "b", **KEYS}),
        ("PAGERDUTY", {"ApiUrl": f"http://{CLOSED}", "RoutingKey": "dummy"}),
        ("EMAIL", {"SmtpHost": CLOSED, "SmtpTls": "none", **MAIL}),
    ],
)
def test_a_ca_file_without_tls_is_refused(server, table, authority, kind, options):
    with pytest.raises(redis.ResponseError, match=r"CaFile (needs|has no use)"):
        server.start_worker(f"PUSH_TO_{kind}", table, CaFile=authority.file, **options)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("HTTP", {"Url": "http://a..localhost/"}, "Url must be"),
        ("EMAIL", {"SmtpHost": f"{'a' * 64}.localhost", **MAIL}, "SmtpHost must be a host"),
        (
            "CLOUD_STORAGE",
            {"Endpoint": CLOSED, "Bucket": "b" * 64, "Addressing": "virtual", **KEYS},
            "Bucket must be a host",
        ),
        ("FASTCGI", {"Host": CLOSED}, "ScriptFilename or DocumentRoot is required"),
    ],
)
def test_a_destination_that_cannot_be_found_safely_is_refused(server, table, kind, options, cause):
    with pytest.raises(redis.ResponseError, match=cause):
        server.start_worker(f"PUSH_TO_{kind}", table, **options)
