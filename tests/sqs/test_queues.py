"""The operations on queues, through both SDKs."""

import json
import time

import pytest

from tests.sqs.clients import Refused, refusal, table_of
from tests.support.process import eventually

NO_QUEUE = "http://127.0.0.1/000000000000/nowhere"


def test_a_new_queue_has_awss_defaults(sqs, server):
    url = sqs.queue()
    found = sqs.attributes(url)
    assert url == f"http://127.0.0.1:{server.port_of('SQS')}/000000000000/{sqs.prefix}"
    assert abs(int(found.pop("CreatedTimestamp")) - time.time()) < 60
    assert found.pop("LastModifiedTimestamp").isdigit()
    assert found == {
        "QueueArn": f"arn:aws:sqs:us-east-1:000000000000:{sqs.prefix}",
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "DelaySeconds": "0",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "true",
        "VisibilityTimeout": "30",
    }
    assert sqs.get_queue_attributes(url) == sqs.get_queue_attributes(url, AttributeNames=[]) == {}
    assert server.status(sqs.prefix)["Size"] == 1_000_000


def test_a_queue_has_the_same_url_and_tags_in_the_other_protocol(sqs, server, connect):
    tags = {"team": "a & <b>\r", "Team": "", "é": "😀"}
    url = sqs.create_queue(QueueName=sqs.prefix, tags=tags)["QueueUrl"]
    for protocol in ("json", "query"):
        other = connect(protocol, server.port_of("SQS"))
        assert other.get_queue_url(QueueName=sqs.prefix)["QueueUrl"] == url
        assert other.list_queue_tags(url)["Tags"] == tags


def test_tags_are_added_replaced_and_removed(sqs):
    url = sqs.queue()
    sqs.tag_queue(url, Tags={"a": "1", "b": "2"})
    sqs.tag_queue(url, Tags={"a": "3"})
    sqs.untag_queue(url, TagKeys=["b", "never"])
    assert sqs.list_queue_tags(url) == {"Tags": {"a": "3"}}
    sqs.untag_queue(url, TagKeys=["a"])
    assert sqs.list_queue_tags(url) == {}
    assert refusal(sqs.tag_queue, url, Tags={"a" * 129: ""}) == "InvalidParameterValue"
    assert refusal(sqs.tag_queue, url, Tags={}) == "MissingParameter"
    assert refusal(sqs.untag_queue, url, TagKeys=[]) == "MissingParameter"


def test_creating_again_compares_what_is_given_with_what_is_current(sqs):
    url = sqs.queue(DelaySeconds=5, MessageRetentionPeriod=60)
    assert sqs.queue() == sqs.queue(DelaySeconds="05", VisibilityTimeout=30) == url
    sqs.set(url, DelaySeconds=6)
    for given in ({"DelaySeconds": 5}, {"MessageRetentionPeriod": 61}, {"KmsMasterKeyId": "k"}):
        assert refusal(sqs.queue, **given) == "QueueAlreadyExists"
    assert refusal(sqs.create_queue, QueueName=sqs.prefix, tags={"a": "b"}) == "QueueAlreadyExists"


@pytest.mark.parametrize(
    ("name", "attributes", "code"),
    [
        ("a b", {}, "InvalidParameterValue"),
        ("a" * 76, {}, "InvalidParameterValue"),
        (".fifo", {}, "InvalidParameterValue"),
        ("", {"FifoQueue": "true"}, "InvalidParameterValue"),
        ("", {"ContentBasedDeduplication": "true"}, "InvalidAttributeName"),
        ("", {"QueueArn": "x"}, "InvalidAttributeName"),
        ("", {"ThrottleSendBurst": 1}, "InvalidAttributeName"),
        ("", {"DelaySeconds": 901}, "InvalidAttributeValue"),
        ("", {"VisibilityTimeout": "soon"}, "InvalidAttributeValue"),
        ("", {"MaximumMessageSize": 1023}, "InvalidAttributeValue"),
        ("", {"MessageRetentionPeriod": 59}, "InvalidAttributeValue"),
        ("", {"ReceiveMessageWaitTimeSeconds": -1}, "InvalidAttributeValue"),
        ("", {"Policy": "["}, "InvalidAttributeValue"),
        ("", {"KmsMasterKeyId": "k", "SqsManagedSseEnabled": "true"}, "InvalidAttributeName"),
        ("", {"RedriveAllowPolicy": '{"redrivePermission":"byQueue"}'}, "InvalidAttributeValue"),
        ("", {"RedrivePolicy": "{}"}, "InvalidParameterValue"),
        ("", {"PartitionCount": 2}, "InvalidAttributeValue"),
    ],
)
def test_a_queue_that_cannot_be_is_not_made(sqs, name, attributes, code):
    assert refusal(sqs.queue, name, **attributes) == code
    assert sqs.list_queues(QueueNamePrefix=sqs.prefix) == {}


def test_attributes_change_all_together_or_not_at_all(sqs):
    url = sqs.queue()
    sqs.set(url, VisibilityTimeout=5, KmsMasterKeyId="alias/k", Policy='{"a": 1}')
    assert refusal(sqs.set, url, VisibilityTimeout=6, DelaySeconds=-1) == "InvalidAttributeValue"
    names = ("VisibilityTimeout", "SqsManagedSseEnabled", "KmsDataKeyReusePeriodSeconds", "Policy")
    assert list(map(sqs.attributes(url, *names).get, names)) == ["5", "false", "300", '{"a": 1}']
    sqs.set(url, Policy="", KmsMasterKeyId="")
    assert sqs.attributes(url, *names).keys() == set(names[:2])
    assert refusal(sqs.set, url) == "MissingParameter"
    for name in ("Colour", "FifoQueue"):
        assert refusal(sqs.attributes, url, name) == "InvalidAttributeName"


def test_a_fifo_queues_own_attributes(sqs):
    url = sqs.queue(".fifo", FifoQueue="true")
    names = ("FifoQueue", "ContentBasedDeduplication", "DeduplicationScope", "FifoThroughputLimit")
    assert list(map(sqs.attributes(url).get, names)) == ["true", "false", "queue", "perQueue"]
    assert refusal(sqs.set, url, FifoQueue="false") == "InvalidAttributeValue"
    assert refusal(sqs.set, url, FifoThroughputLimit="perMessageGroupId") == "InvalidAttributeValue"
    sqs.set(url, FifoThroughputLimit="perMessageGroupId", DeduplicationScope="messageGroup")
    sqs.set(url, FifoThroughputLimit="perQueue", DeduplicationScope="queue")


def test_queues_are_listed_in_pages(sqs):
    urls, prefix = [sqs.queue(name) for name in "abcde"], {"QueueNamePrefix": sqs.prefix}
    assert sqs.list_queues(**prefix) == {"QueueUrls": urls}
    first = sqs.list_queues(MaxResults=3, **prefix)
    sqs.delete_queue(urls[2])
    rest = sqs.list_queues(MaxResults=2, NextToken=first["NextToken"], **prefix)
    assert (first["QueueUrls"], rest) == (urls[:3], {"QueueUrls": urls[3:]})
    for bad in ({"MaxResults": 0}, {"MaxResults": 1001}, {"NextToken": "é"}, {"NextToken": "YWJj"}):
        assert refusal(sqs.list_queues, **bad) == "InvalidParameterValue"


def test_a_queue_is_found_by_its_bare_name_or_a_url_from_aws(sqs):
    sqs.send(sqs.queue(), "a")
    for url in (sqs.prefix, f"https://sqs.eu-west-1.amazonaws.com/123456789012/{sqs.prefix}"):
        assert sqs.depths(url) == [1, 0, 0]
    for other in ({"QueueName": sqs.prefix.upper()}, {"QueueOwnerAWSAccountId": "1" * 12}):
        assert refusal(sqs.get_queue_url, **{"QueueName": sqs.prefix} | other) == "NonExistentQueue"
    assert refusal(sqs.get_queue_url) == refusal(sqs.purge_queue) == "MissingParameter"


@pytest.mark.parametrize(
    "method",
    [
        "delete_queue",
        "get_queue_attributes",
        "set_queue_attributes",
        "purge_queue",
        "tag_queue",
        "untag_queue",
        "list_queue_tags",
        "add_permission",
        "remove_permission",
        "send_message",
        "send_message_batch",
        "receive_message",
        "delete_message",
        "delete_message_batch",
        "change_message_visibility",
        "change_message_visibility_batch",
        "list_dead_letter_source_queues",
    ],
)
def test_every_operation_says_when_its_queue_is_missing(sqs, method):
    with pytest.raises(Refused) as caught:
        getattr(sqs, method)(NO_QUEUE, **({"Label": "a"} if "permission" in method else {}))
    assert (caught.value.code, caught.value.status) == (
        "AWS.SimpleQueueService.NonExistentQueue",
        400,
    )


def test_purge_drops_everything_and_forgets_duplicates(sqs):
    url, fifo = sqs.queue(), sqs.fifo()
    for delay in (0, 0, 60):
        sqs.send(url, "a", DelaySeconds=delay)
    sqs.receive(url, 1)
    assert sqs.depths(url) == [1, 1, 1]
    sqs.purge_queue(url)
    assert sqs.depths(url) == [0, 0, 0]
    for _ in range(2):
        sqs.send(fifo, "a", "g")
        assert sqs.bodies(fifo) == ["a"]
        sqs.purge_queue(fifo)


def test_permissions_are_written_into_the_policy(sqs):
    url, one = sqs.queue(), {"AWSAccountIds": ["1" * 12], "Actions": ["SendMessage"]}
    sqs.add_permission(url, Label="a", **one)
    sqs.add_permission(url, Label="b", AWSAccountIds=["1" * 12, "2" * 12], Actions=["*"])
    first, second = json.loads(sqs.attributes(url)["Policy"])["Statement"]
    assert (first["Sid"], first["Action"], first["Resource"]) == (
        "a",
        "SQS:SendMessage",
        sqs.arn(url),
    )
    assert second["Principal"]["AWS"][1] == "arn:aws:iam::222222222222:root"
    for bad in ({"Label": "a"}, {"Label": "a b"}, {"Actions": ["Fly"]}, {"AWSAccountIds": ["1"]}):
        assert (
            refusal(sqs.add_permission, url, **{"Label": "c"} | one | bad)
            == "InvalidParameterValue"
        )
    assert (
        refusal(sqs.add_permission, url, Label="c", **one | {"Actions": ["*"] * 8}) == "OverLimit"
    )
    assert refusal(sqs.add_permission, url, Label="c") == "MissingParameter"
    for label in "ab":
        sqs.remove_permission(url, Label=label)
    assert "Policy" not in sqs.attributes(url)
    assert refusal(sqs.remove_permission, url, Label="a") == "InvalidParameterValue"


def test_a_redrive_policy_is_checked_listed_and_cleared(sqs):
    dead, fifo = sqs.queue("dead"), sqs.fifo("dead")
    sources = [sqs.queue(name, RedrivePolicy=sqs.redrive_to(dead, 3)) for name in "ab"]
    assert sqs.attributes(sources[0])["RedrivePolicy"] == sqs.redrive_to(dead, 3)
    assert sqs.list_dead_letter_source_queues(dead) == {"queueUrls": sources}
    assert "NextToken" in sqs.list_dead_letter_source_queues(dead, MaxResults=1)
    absent = sqs.redrive_to(dead).replace('dead"', 'gone"')
    for policy in (
        "x",
        absent,
        sqs.redrive_to(fifo),
        sqs.redrive_to(dead, 0),
        sqs.redrive_to(sources[0]),
    ):
        assert refusal(sqs.set, sources[0], RedrivePolicy=policy) == "InvalidParameterValue"
    sqs.set(sources[0], RedrivePolicy="")
    assert sqs.list_dead_letter_source_queues(dead) == {"queueUrls": sources[1:]}
    sqs.delete_queue(dead)
    assert "RedrivePolicy" not in sqs.attributes(sources[1])


def test_a_dead_letter_queue_chooses_its_sources(sqs):
    allowed, other = sqs.queue("a"), sqs.queue("b")
    only = json.dumps({"redrivePermission": "byQueue", "sourceQueueArns": [sqs.arn(allowed)]})
    policy = sqs.redrive_to(dead := sqs.queue("dead", RedriveAllowPolicy=only))
    sqs.set(allowed, RedrivePolicy=policy)
    assert refusal(sqs.set, other, RedrivePolicy=policy) == "InvalidParameterValue"
    sqs.set(dead, RedriveAllowPolicy='{"redrivePermission": "denyAll"}')
    assert refusal(sqs.set, allowed, RedrivePolicy=policy) == "InvalidParameterValue"


def test_a_queue_that_a_proc_uses_is_not_deleted(sqs, server):
    url = sqs.queue()
    server.run(f"CREATE PROC READ_ONLY {sqs.prefix} ({{Src: '{table_of(url)}'}})")
    assert refusal(sqs.delete_queue, url) == "UnsupportedOperation"


def dead_letters(sqs, bodies):
    dead = sqs.queue("dead")
    source = sqs.queue("source", RedrivePolicy=sqs.redrive_to(dead), VisibilityTimeout=0)
    for body in bodies:
        sqs.send(source, body)
    assert (sqs.bodies(source), sqs.bodies(source)) == ([*bodies], [])
    return source, dead


def test_a_move_task_takes_messages_back(sqs, json_sqs):
    source, dead = dead_letters(sqs, "abc")
    arn = sqs.arn(dead)
    assert sqs.list_message_move_tasks(SourceArn=arn) == {}
    handle = sqs.start_message_move_task(SourceArn=arn)["TaskHandle"]
    eventually(lambda: json_sqs.depths(dead) == [0, 0, 0])
    [task] = sqs.list_message_move_tasks(SourceArn=arn)["Results"]
    assert abs(task.pop("StartedTimestamp") / 1000 - time.time()) < 60
    counts = {f"ApproximateNumberOfMessages{part}": 3 for part in ("Moved", "ToMove")}
    assert task == {"Status": "COMPLETED", "SourceArn": arn, **counts}
    assert refusal(sqs.cancel_message_move_task, TaskHandle=handle) == "UnsupportedOperation"
    moved = sqs.receive(source)
    assert [message["Body"] for message in moved] == [*"abc"]
    assert moved[0]["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_move_task_can_be_cancelled(sqs):
    (source, dead), other = dead_letters(sqs, "abcdefghij"), sqs.queue("other")
    arns = {"SourceArn": sqs.arn(dead), "DestinationArn": sqs.arn(other)}
    handle = sqs.start_message_move_task(**arns, MaxNumberOfMessagesPerSecond=1)["TaskHandle"]
    assert refusal(sqs.start_message_move_task, **arns) == "InvalidParameterValue"
    said = len(sqs.transcript)
    [task] = sqs.list_message_move_tasks(SourceArn=arns["SourceArn"], MaxResults=10)["Results"]
    assert task.items() >= (arns | {"Status": "RUNNING", "TaskHandle": handle}).items()
    moved = sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    [task] = sqs.list_message_move_tasks(SourceArn=arns["SourceArn"])["Results"]
    assert (task["Status"], "TaskHandle" in task) == ("CANCELLED", False)
    assert [sqs.depths(url)[0] for url in (other, dead, source)] == [moved, 10 - moved, 0]
    # How many had moved is a matter of timing.
    del sqs.transcript[said:]


def test_a_move_task_that_cannot_be_is_refused(sqs):
    source, dead = map(sqs.arn, dead_letters(sqs, "a"))
    for given, code in [
        ({"SourceArn": source}, "InvalidParameterValue"),
        ({"SourceArn": "nonsense"}, "InvalidParameterValue"),
        ({"SourceArn": f"{dead}x"}, "ResourceNotFoundException"),
        ({"SourceArn": dead, "DestinationArn": f"{dead}x"}, "ResourceNotFoundException"),
        ({"SourceArn": dead, "DestinationArn": sqs.arn(sqs.fifo())}, "InvalidParameterValue"),
        ({"SourceArn": dead, "MaxNumberOfMessagesPerSecond": 501}, "InvalidParameterValue"),
    ]:
        assert refusal(sqs.start_message_move_task, **given) == code
    assert refusal(sqs.list_message_move_tasks, SourceArn=f"{dead}x") == "ResourceNotFoundException"
    assert refusal(sqs.cancel_message_move_task, TaskHandle="e30=") == "InvalidParameterValue"
