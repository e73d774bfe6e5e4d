"""PUSH_TO_CLOUD_STORAGE against what S3 asks for and answers."""

from base64 import b64encode
from hashlib import md5

import boto3
import pytest

from tests.workers.test_web_sinks import ship, web  # noqa: F401
from uniform.grammar.options.worker_classes import StorageOptions

# ruff: noqa: F811

KEYS = {"Bucket": "b", "AccessKey": "dummy-access", "SecretKey": "dummy-secret"}


def error(code, message=""):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


def test_an_object_has_the_checksum_that_object_lock_needs(ship, web):
    ship("CLOUD_STORAGE", {"n": 1}, Endpoint=web.url, GzipEnabled=True, **KEYS)
    [put] = web.requests
    assert put.headers["Content-MD5"] == b64encode(md5(put.body).digest()).decode()


def test_every_regions_default_endpoint_is_the_one_that_boto3_has():
    session = boto3.Session("dummy", "dummy")
    regions = [
        region
        for partition in session.get_available_partitions()
        for region in session.get_available_regions("s3", partition)
        if region != "us-east-1"
    ]
    ours = [StorageOptions.of({"Table": "t", "Region": r, **KEYS}).url() for r in regions]
    assert {"cn-north-1", "eusc-de-east-1"} <= {*regions}
    assert ours == [session.client("s3", region).meta.endpoint_url for region in regions]


@pytest.mark.parametrize(
    ("status", "code", "is_retried"),
    [
        (307, "TemporaryRedirect", True),
        (409, "OperationAborted", True),
        (400, "ExpiredToken", True),
        (400, "KMS.ThrottlingException", True),
        (403, "AccessDenied", False),
    ],
)
def test_errors_that_pass_are_retried(ship, web, status, code, is_retried):
    web.answer = lambda _: (200, b"") if web.requests[1:] else (status, error(code))
    shown = ship("CLOUD_STORAGE", {}, Endpoint=web.url, **KEYS)
    assert (shown["Delivered"], shown["LastError"].endswith(code)) == (is_retried, True)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, error("InvalidRequest", "Use another way")), "InvalidRequest: Use another way"),
        ((301, error("PermanentRedirect"), ("x-amz-bucket-region", "eu-west-3")), "is eu-west-3"),
    ],
)
def test_a_vague_error_comes_with_its_cause(ship, web, answer, cause):
    web.answer = lambda _: answer
    assert ship("CLOUD_STORAGE", {}, Endpoint=web.url, **KEYS)["LastError"].endswith(cause)
