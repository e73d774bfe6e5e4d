"""The operations on messages, through both SDKs."""

import json
import time
from hashlib import md5, sha256

import pytest

from tests.sqs.clients import Refused, refusal

MARKUP = ' <a b="c">&amp; ]]> </Body>\r\n\r\t é😀 + %20 &x=y\n'


def text(value, kind="String"):
    return {"DataType": kind, "StringValue": value}


def entries(*bodies, **common):
    return [{"Id": f"e{n}", "MessageBody": body, **common} for n, body in enumerate(bodies)]


def test_a_body_comes_back_exactly(sqs):
    sent = sqs.send(url := sqs.queue(), MARKUP)
    [message] = sqs.receive(url)
    assert (message["Body"], message["MessageId"]) == (MARKUP, sent["MessageId"])
    assert message["MD5OfBody"] == sent["MD5OfMessageBody"] == md5(MARKUP.encode()).hexdigest()
    system = message["Attributes"]
    for name in ("SentTimestamp", "ApproximateFirstReceiveTimestamp"):
        assert abs(int(system.pop(name)) / 1000 - time.time()) < 60
    assert system == {"SenderId": "000000000000", "ApproximateReceiveCount": "1"}
    sqs.delete(url, message)
    assert sqs.depths(url) == [0, 0, 0]


def test_nothing_empty_is_sent_nor_a_digest_of_nothing(sqs):
    url = sqs.queue()
    assert sqs.receive_message(url) == {}
    assert sqs.send(url, "a").keys() == {"MessageId", "MD5OfMessageBody"}
    [message] = sqs.receive_message(url, MessageAttributeNames=["All"])["Messages"]
    assert message.keys() == {"MessageId", "ReceiptHandle", "MD5OfBody", "Body"}


def test_the_digest_of_attributes_is_awss(sqs):
    sent = sqs.send(sqs.queue(), "a", MessageAttributes={"MyAttribute": text("foobar")})
    assert sent["MD5OfMessageAttributes"] == "adb59cd4678ea5a855436b949cd07ab6"


def test_attributes_are_chosen_by_name_and_digested_as_returned(sqs):
    url = sqs.queue(VisibilityTimeout=0)
    attributes = {
        "a.x": text(MARKUP, "String.html"),
        "a.y": text("-1.50e3", "Number.float"),
        "b": {"DataType": "Binary", "BinaryValue": bytes(range(256))},
    }
    whole = sqs.send(url, "a", MessageAttributes=attributes)["MD5OfMessageAttributes"]
    part = sqs.send(sqs.queue("x"), "a", MessageAttributes={"b": attributes["b"]})
    for names in (["All"], [".*"], ["*"], ["a.*", "b"]):
        [message] = sqs.receive(url, MessageAttributeNames=names)
        assert (message["MessageAttributes"], message["MD5OfMessageAttributes"]) == (
            attributes,
            whole,
        )
    [message] = sqs.receive(url, MessageAttributeNames=["b", "a"])
    assert message["MD5OfMessageAttributes"] == part["MD5OfMessageAttributes"] != whole
    assert "MessageAttributes" not in sqs.receive(url)[0]


def test_a_trace_header_has_a_digest_of_its_own(sqs):
    url, trace = sqs.queue(), {"AWSTraceHeader": text("Root=1-5759e988")}
    sent = sqs.send(url, "a", MessageSystemAttributes=trace)
    assert ("MD5OfMessageSystemAttributes" in sent, "MD5OfMessageAttributes" in sent) == (
        True,
        False,
    )
    [message] = sqs.receive(url, AttributeNames=["AWSTraceHeader"])
    assert message["Attributes"] == {"AWSTraceHeader": "Root=1-5759e988"}


def test_a_message_that_cannot_be_is_refused(sqs):
    url = sqs.queue(MaximumMessageSize=1024)
    assert refusal(sqs.send, url, "") == "MissingParameter"
    for body in ("\0", "a\x1b", "\uffff"):
        assert refusal(sqs.send, url, body) == "InvalidMessageContents"
    names = ("AWS.x", "amazon.x", ".a", "a.", "a..b", "a b", "§", "a" * 257)
    values = (
        text(""),
        text("a", "Text"),
        text("x", "Number"),
        text("1" * 39, "Number"),
        text("\0"),
    )
    values += (text("a", "Binary"), {"DataType": "String"}, {"StringValue": "a"})
    for parameters in [
        *({"MessageAttributes": {name: text("a")}} for name in names),
        *({"MessageAttributes": {"a": value}} for value in values),
        {"MessageAttributes": {f"a{n}": text("a") for n in range(11)}},
        {"MessageAttributes": {"a": text("é" * 509)}},
        {"MessageSystemAttributes": {"SenderId": text("a")}},
        {"DelaySeconds": 901},
        {"MessageGroupId": "a b"},
        {"MessageDeduplicationId": "a"},
    ]:
        assert refusal(sqs.send, url, "a", **parameters) == "InvalidParameterValue", parameters
    sqs.send(url, "a", MessageAttributes={"a": text("é" * 508)})
    assert sqs.depths(url) == [1, 0, 0]


def test_the_largest_message_passes_however_it_is_escaped(sqs):
    url, body = sqs.queue(), "é" * 524_288
    sqs.send(url, body)
    assert refusal(sqs.send, url, body + "a") == "InvalidParameterValue"
    assert sqs.bodies(url) == [body]


def test_a_receive_that_cannot_be_is_refused(sqs):
    url = sqs.queue()
    for name, values in {
        "MaxNumberOfMessages": (0, 11),
        "WaitTimeSeconds": (-1, 21),
        "VisibilityTimeout": (-1, 43_201),
    }.items():
        for value in values:
            assert refusal(sqs.receive_message, url, **{name: value}) == "InvalidParameterValue"


def test_a_long_poll_returns_on_the_first_message(sqs):
    sqs.send(url := sqs.queue(), "a", DelaySeconds=1)
    assert (sqs.bodies(url), sqs.bodies(url, WaitTimeSeconds=20)) == ([], ["a"])


def test_a_batch_fails_entry_by_entry(sqs):
    url = sqs.queue(MaximumMessageSize=1024)
    answer = sqs.send_message_batch(url, Entries=entries("a", "\0", "x" * 1025, MARKUP, *"bcdefg"))
    assert [each["Id"] for each in answer["Successful"]][:2] == ["e0", "e3"]
    assert [(each["Id"], each["Code"], each["SenderFault"]) for each in answer["Failed"]] == [
        ("e1", "InvalidMessageContents", True),
        ("e2", "InvalidParameterValue", True),
    ]
    messages = sqs.receive(url)
    assert [message["Body"] for message in messages] == ["a", MARKUP, *"bcdefg"]
    handles = [
        {"Id": m["Body"][-1].strip() or "z", "ReceiptHandle": m["ReceiptHandle"]} for m in messages
    ]
    handles[-1]["ReceiptHandle"] = "made up"
    shown = [handle | {"VisibilityTimeout": 0} for handle in handles[5:]]
    for answer in (
        sqs.change_message_visibility_batch(url, Entries=shown),
        sqs.delete_message_batch(url, Entries=handles[:5] + handles[-1:]),
    ):
        assert [(each["Id"], each["Code"]) for each in answer["Failed"]] == [
            ("g", "ReceiptHandleIsInvalid")
        ]
    assert sqs.depths(url) == [2, 1, 0]


@pytest.mark.parametrize("method", ["send_message", "delete_message", "change_message_visibility"])
def test_some_faults_fail_a_whole_batch(sqs, method):
    url = sqs.queue()
    for ids, code in [
        ([], "EmptyBatchRequest"),
        ([*"abcdefghijk"], "TooManyEntriesInBatchRequest"),
        (["a", "a"], "BatchEntryIdsNotDistinct"),
        (["a b"], "InvalidBatchEntryId"),
        (["a" * 81], "InvalidBatchEntryId"),
    ]:
        batch = [{"Id": each} for each in ids]
        assert refusal(getattr(sqs, f"{method}_batch"), url, Entries=batch) == code


def test_a_batch_has_a_size_of_its_own(sqs):
    batch = entries("a" * 524_288, "b" * 524_289)
    assert refusal(sqs.send_message_batch, sqs.queue(), Entries=batch) == "BatchRequestTooLong"


def test_an_invented_handle_is_invalid_and_a_spent_one_is_not(sqs):
    url, other = sqs.queue(), sqs.queue("other")
    sqs.send(url, "a")
    [message] = sqs.receive(url)
    handle = message["ReceiptHandle"]
    for where, given in ((url, "garbage"), (url, handle.replace("q-1", "q-2")), (other, handle)):
        assert refusal(sqs.delete_message, where, ReceiptHandle=given) == "ReceiptHandleIsInvalid"
    assert refusal(sqs.change_message_visibility, url, ReceiptHandle=handle) == "MissingParameter"
    assert refusal(sqs.hide, url, message, 43_201) == "InvalidParameterValue"
    sqs.delete(url, message)
    sqs.delete(url, message)
    assert refusal(sqs.hide, url, message, 1) == "InvalidParameterValue"


@pytest.mark.parametrize("limit", [3, '"3"'])
def test_a_limit_of_3_gives_3_deliveries_as_a_number_or_as_text(sqs, limit):
    dead = sqs.queue("dead")
    url = sqs.queue(RedrivePolicy=sqs.redrive_to(dead, limit), VisibilityTimeout=0)
    sent = sqs.send(url, "a", MessageAttributes={"k": text("v")})
    assert [len(sqs.receive(url)) for _ in range(5)] == [1, 1, 1, 0, 0]
    [letter] = sqs.receive(dead, MessageAttributeNames=["All"])
    assert (letter["MessageId"], letter["MessageAttributes"]) == (
        sent["MessageId"],
        {"k": text("v")},
    )
    assert letter["Attributes"]["ApproximateReceiveCount"] == "4"
    assert letter["Attributes"]["DeadLetterQueueSourceArn"] == sqs.arn(url)
    assert json.loads(sqs.attributes(url)["RedrivePolicy"])["maxReceiveCount"] == 3


def test_a_group_is_blocked_while_any_of_it_is_in_flight(sqs):
    url = sqs.fifo()
    for body in ("a1", "b1", "a2"):
        sqs.send(url, body, body[0])
    first, second = sqs.receive(url, 2)
    assert (first["Body"], second["Body"]) == ("a1", "a2")
    sqs.send(url, "a3", "a")
    sqs.delete(url, first)
    assert sqs.bodies(url) == ["b1"]
    sqs.delete(url, second)
    assert sqs.bodies(url) == ["a3"]


def test_a_duplicate_is_dropped_even_after_its_original_is_deleted(sqs):
    first = sqs.send(url := sqs.fifo(), "a", "g")
    [message] = sqs.receive(url)
    named = [message["Attributes"][name] for name in ("MessageGroupId", "SequenceNumber")]
    assert named == ["g", first["SequenceNumber"]]
    assert message["Attributes"]["MessageDeduplicationId"] == sha256(b"a").hexdigest()
    sqs.delete(url, message)
    assert sqs.send(url, "a", "another") == first
    later = sqs.send(url, "a", "g", MessageDeduplicationId="mine")
    assert (int(later["SequenceNumber"]) > int(first["SequenceNumber"]), sqs.depths(url)[0]) == (
        True,
        1,
    )


def test_a_fifo_message_that_cannot_be_is_refused(sqs):
    url, named = sqs.fifo(ContentBasedDeduplication="false"), {"MessageDeduplicationId": "d"}
    assert refusal(sqs.send, url, "a", **named) == "MissingParameter"
    for parameters in ({}, named | {"DelaySeconds": 1}, {"MessageDeduplicationId": "d" * 129}):
        assert refusal(sqs.send, url, "a", "g", **parameters) == "InvalidParameterValue"
    for common in (named, {"MessageGroupId": "g"}):
        assert (
            refusal(sqs.send_message_batch, url, Entries=entries("a", **common))
            == "InvalidParameterValue"
        )
    twins = entries("a", "b", MessageGroupId="g", DelaySeconds=0, **named)
    first, second = sqs.send_message_batch(url, Entries=twins)["Successful"]
    assert (first["MessageId"], sqs.bodies(url)) == (second["MessageId"], ["a"])


def test_a_receive_can_be_repeated_until_its_handles_are_used(sqs):
    url, attempt = sqs.fifo(), {"ReceiveRequestAttemptId": "try-1"}
    sqs.send_message_batch(url, Entries=entries("a", "b", MessageGroupId="g"))
    messages = sqs.receive(url, **attempt)
    assert (len(messages), sqs.receive(url, **attempt)) == (2, messages)
    sqs.hide(url, messages[1], 60)
    assert sqs.receive(url, **attempt) == []
    assert refusal(sqs.receive, url, ReceiveRequestAttemptId="a b") == "InvalidParameterValue"


def test_a_spent_bucket_says_when_to_come_back(sqs):
    url = sqs.queue(ThrottleSendCapacity=10, ThrottleSendRefillPerSecond="0.0100")
    assert sqs.attributes(url)["ThrottleSendRefillPerSecond"] == "0.01"
    sqs.send_message_batch(url, Entries=entries(*"abcdefghij"))
    with pytest.raises(Refused) as caught:
        sqs.send(url, "k")
    error = caught.value
    assert (error.code, error.status, error.headers["x-amzn-errortype"]) == (
        "Throttling",
        400,
        "Throttling",
    )
    assert 80 < int(error.headers["retry-after"]) <= 100
    assert 80_000 < int(error.headers["x-amz-retry-after"]) <= 100_000
    sqs.set(url, ThrottleSendCapacity=0, ThrottleSendRefillPerSecond=0)
    sqs.send(url, "k")
