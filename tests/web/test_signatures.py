"""Signed webhooks, against the providers' own libraries and GitHub's published example."""

import hmac
import json
import random
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime

import pytest
import standardwebhooks
import stripe
from slack_sdk.signature import SignatureVerifier

from tests.definitions.service import Service
from tests.support.local import START
from tests.workers import stand_ins
from uniform.grammar.errors import Code, UniformError
from uniform.protocols.web.requests import request_row

SECRET, OTHER = (f"whsec_{b64encode(word * 4).decode()}" for word in (b"current", b"earlier"))
BODY = '{"type": "paid", "name": "Zoë"}'


def by_github(secret, body, seconds):
    digest = hmac.digest(secret.encode(), body.encode(), "sha256")
    return {"X-Hub-Signature-256": f"sha256={digest.hex()}"}


def by_stripe(secret, body, seconds):
    signature = stripe.WebhookSignature._compute_signature(f"{seconds}.{body}", secret)
    return {"Stripe-Signature": f"t={seconds},v1={'0' * 64},v1={signature},v0=old"}


def by_slack(secret, body, seconds):
    signature = SignatureVerifier(secret).generate_signature(timestamp=str(seconds), body=body)
    return {"X-Slack-Request-Timestamp": str(seconds), "X-Slack-Signature": signature}


def by_standard(secret, body, seconds):
    when = datetime.fromtimestamp(seconds, UTC)
    signature = standardwebhooks.Webhook(secret).sign("msg_1", when, body)
    return {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(seconds),
        "webhook-signature": f"v1a,other {signature}",
    }


SIGNERS = {"github": by_github, "stripe": by_stripe, "slack": by_slack, "standard": by_standard}
TIMED = ["stripe", "slack", "standard"]


def verify(db, **options):
    block = {"Src": "t", "Scheme": "github", "Secret": SECRET} | options
    db.run(f"CREATE PROC VERIFY_SIGNATURE v ({json.dumps(block)})")


def request(headers, body=BODY):
    return request_row({}, headers.items(), body.encode())


def refusal_of(db, *rows):
    with pytest.raises(UniformError) as refusal:
        db.push("t", *rows)
    assert refusal.value.code is Code.BAD_SIGNATURE
    return refusal.value.cause


@pytest.mark.parametrize("scheme", SIGNERS)
def test_a_signed_request_is_queued_and_a_forged_one_gets_401(site, scheme):
    site.proc("VERIFY_SIGNATURE", Scheme=scheme, Secret=SECRET)
    sign, now = SIGNERS[scheme], int(time.time())
    tries = [sign(OTHER, BODY, now), sign(SECRET, BODY + " ", now), {}, sign(SECRET, BODY, now)]
    statuses = [site.fetch("POST", "/", BODY.encode(), **headers).status for headers in tries]
    assert statuses == [401, 401, 401, 202]
    assert site.depths() == [1, 0]


def test_the_example_in_githubs_documentation(db):
    verify(db, Secret="It's a Secret to Everybody")
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert db.push("t", request({"X-Hub-Signature-256": f"sha256={digest}"}, "Hello, World!")) == 1


@pytest.mark.parametrize("scheme", TIMED)
@pytest.mark.parametrize(("options", "most"), [({}, 300), ({"ReplayWindowMs": 10_000}, 10)])
def test_the_replay_window(db, scheme, options, most):
    verify(db, Scheme=scheme, **options)
    for off in (-most, most):
        db.push("t", request(SIGNERS[scheme](SECRET, BODY, START + off)))
    for off in (-most - 1, most + 1):
        assert "replay" in refusal_of(db, request(SIGNERS[scheme](SECRET, BODY, START + off)))
    assert db.run("LLEN t") == 2
    assert db.column("SHOW ALERTS", "Alert") == ["proc_failing"]
    db.push("t", request(SIGNERS[scheme](SECRET, BODY, START)))
    assert db.run("SHOW ALERTS") == []


@pytest.mark.parametrize("scheme", SIGNERS)
def test_no_change_to_what_is_signed_passes(db, scheme):
    verify(db, Scheme=scheme)
    chance, good = random.Random(1), request(SIGNERS[scheme](SECRET, BODY, START))
    refusal_of(db, good | {"u_body": None})
    for name in [name for name in good if name.lower() not in ("content_length", "u_body")]:
        for odd in (None, "", 7, [good[name]], {"a": 1}, "é😀", "t=,v1=", "v1,", "9" * 5000):
            refusal_of(db, good | {name: odd})
    for _ in range(50):
        body = bytearray(BODY.encode())
        body[chance.randrange(len(body))] ^= 1 << chance.randrange(8)
        refusal_of(db, good | {"u_body": b64encode(body).decode()})
    with pytest.raises(UniformError, match="header"):
        db.run("RPUSH t 'not a request'")
    assert db.run("LLEN t") == 0


@pytest.mark.parametrize("algorithm", ["sha1", "sha256", "sha512"])
def test_a_plain_hmac_header(db, algorithm):
    verify(db, Scheme="hmac", Header="x-shop-hmac", Algorithm=algorithm)
    digest = hmac.digest(SECRET.encode(), BODY.encode(), algorithm)
    for text in (digest.hex(), f"{algorithm}={digest.hex()}", b64encode(digest).decode()):
        db.push("t", request({"X-Shop-Hmac": text}))
        refusal_of(db, request({"X-Shop-Hmac": text[:-3]}))
    assert db.run("LLEN t") == 3


def test_it_comes_before_every_other_stage_and_refuses_the_whole_statement(db):
    db.run("CREATE TABLE u", "CREATE PROC DEFLECT_WRITE d ({Src: 't', Dest: 'u'})")
    verify(db)
    refusal_of(db, request(by_github(SECRET, BODY, 0)), request({}))
    assert db.run("LLEN u") == 0
    [shown] = db.run("SHOW PROCS LIKE 'v'")
    assert (shown["Failed"], "X-Hub-Signature-256" in shown["LastError"]) == (1, True)


def test_a_buffered_request_is_not_checked_again_once_its_window_has_passed(db):
    db.run("ALTER TABLE t ({BufferSize: 5})", "CREATE PROC BUFFER_CATCH b ({Src: 't'})")
    verify(db, Scheme="slack")
    db.push("t", request(by_slack(SECRET, BODY, START)))
    db.advance(600_000)
    db.start_worker("BUFFER_APPL")
    db.advance(2000)
    assert (db.run("LLEN t"), db.run("LLEN @t")) == (1, 0)


def test_several_secrets_serve_a_rotation_and_none_is_shown_or_journalled(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    service = Service(tmp_path, "CREATE TABLE t")
    verify(service, Secret=[{"Env": "HOOK_SECRET"}, OTHER])
    service = service.restarted()
    service.push("t", *(request(by_github(each, BODY, 0)) for each in (SECRET, OTHER)))
    told = str([service.run(f"SHOW {topic}") for topic in ("PROCS", "PLAYBOOK")]) + str(
        [service.diff(), service.notes, {**service.on_disk, "secrets": b""}]
    )
    assert "HOOK_SECRET" in told
    assert not any(each.removeprefix("whsec_") in told for each in (SECRET, OTHER))
    service.run("ALTER PROC v ({Secret: {Env: 'HOOK_SECRET'}})")
    refusal_of(service, request(by_github(OTHER, BODY, 0)))


@pytest.mark.parametrize("scheme", ["github", "standard"])
def test_a_proc_that_has_lost_its_secret_lets_nothing_in(tmp_path, monkeypatch, scheme):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    service = Service(tmp_path, "CREATE TABLE t")
    verify(service, Scheme=scheme, Secret=[{"Env": "HOOK_SECRET"}])
    monkeypatch.delenv("HOOK_SECRET")
    with pytest.raises(UniformError) as refusal:
        service.restarted().push("t", request(by_github("https://secret.invalid", BODY, 0)))
    assert refusal.value.code is Code.OFFLINE


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Scheme": "gitlab"}, "one of 'github'"),
        ({"Secret": ""}, "not empty"),
        ({"Secret": []}, "not empty"),
        ({"Secret": ["hunter2", ""]}, "not empty"),
        ({"Secret": ["hunter2", {"Env": "NO_SUCH_VARIABLE"}]}, "is not set"),
        ({"Secret": [{"Secret": "a token"}]}, "not empty"),
        ({"Scheme": "standard", "Secret": "whsec_hunter2!"}, "base64"),
        ({"Scheme": "standard", "Secret": "whsec_"}, "base64"),
        ({"Scheme": "hmac"}, "Header must name"),
        ({"Header": "X-Signature"}, "Header has no use"),
        ({"Algorithm": "sha1"}, "Algorithm has no use"),
        ({"ReplayWindowMs": 1000}, "ReplayWindowMs has no use"),
    ],
)
def test_bad_options_change_nothing(db, options, cause):
    with pytest.raises(UniformError, match=cause) as refusal:
        verify(db, **options)
    assert "hunter2" not in str(refusal.value)
    assert db.run("SHOW PROCS") == []


@pytest.mark.parametrize(
    "row", [{"n": "é"}, request({"Webhook-Signature": "v1,theirs"}) | {"REQUEST_METHOD": "POST"}]
)
def test_push_to_http_signs_as_standard_webhooks(server, table, keep, row):
    web = keep(stand_ins.WebService())
    server.push(table, row)
    [stored] = server.run(f"PEEK u_id FROM {table}")
    server.start_worker("PUSH_TO_HTTP", table, Url=web.url, SigningSecret=[SECRET, OTHER])
    shown = server.await_worker(table, Runs=1)
    [sent] = web.requests
    for secret in (SECRET, OTHER):
        assert standardwebhooks.Webhook(secret).verify(sent.body, dict(sent.headers))
    assert sent.headers.get_all("webhook-id") == [stored["u_id"]]
    assert SECRET not in str(shown)


def test_a_path_into_u_body_reads_the_decoded_body(db):
    db.push("t", request({}, "not JSON"), request({}))
    [row] = db.run("SELECT * FROM t WHERE u_body->>'$.type' = 'paid'")
    assert b64decode(row["u_body"]).decode() == BODY


def test_slacks_challenge_is_answered(site):
    site.mix()
    site.proc("VERIFY_SIGNATURE", Scheme="slack", Secret=SECRET)
    site.proc(
        "AUTO_REPLY",
        Dest=site.replies,
        CaseQuery="u_body->>'$.type' = 'url_verification'",
        ReplyText="${u_body.challenge}",
        Store=False,
    )

    def ask(**fields):
        body = json.dumps({"type": "url_verification"} | fields)
        return site.fetch("POST", "/", body, **by_slack(SECRET, body, int(time.time())))

    answer = ask(challenge="<b>3eZ</b>")
    assert (answer.status, answer.body) == (200, b"<b>3eZ</b>")
    assert answer.headers["Content-Type"].startswith("text/plain")
    assert ask().status == 400
    assert site.depths() == [0, 0]


@pytest.mark.parametrize(
    ("kind", "filled"), [("application/json", r"\"<i>\n"), ("text/html", "&quot;&lt;i&gt;\n")]
)
def test_a_field_stays_text_in_a_reply(db, kind, filled):
    block = {"Src": "t", "Dest": "r", "ReplyText": "[${v}]", "Patch": {"Content_Type": kind}}
    db.run("CREATE TABLE r", f"CREATE PROC AUTO_REPLY a ({json.dumps(block)})")
    db.push("t", {"v": '"<i>\n'})
    with pytest.raises(UniformError, match="proc a: the row has no field v"):
        db.push("t", {})
    [reply] = db.run("SELECT * FROM r")
    assert (b64decode(reply["u_body"]).decode(), db.run("LLEN t")) == (f"[{filled}]", 1)


def test_a_reply_cannot_give_away_a_hidden_column(db):
    db.run(
        "CREATE TABLE r",
        "CREATE PROC ENCRYPT_ON_READ e ({Src: 't', EncryptFields: 'card', EncryptKey: 'k'})",
    )
    with pytest.raises(UniformError, match="ENCRYPT_ON_READ hides"):
        db.run("CREATE PROC AUTO_REPLY a ({Src: 't', Dest: 'r', ReplyText: '${card.number}'})")
