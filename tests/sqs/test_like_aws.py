"""What clients count on that is in recordings of AWS, and not in its service model."""

import http.client
import json
from contextlib import closing

import pytest

from tests.sqs.clients import Refused, refusal, table_of
from tests.sqs.test_wire import FORM, target
from uniform.protocols.sqs.handles import handle_for

GONE = "Message does not exist or is not available for visibility timeout change."


def refused(call, *arguments, **parameters):
    with pytest.raises(Refused) as caught:
        call(*arguments, **parameters)
    return caught.value.code, caught.value.message


def about(message, reason):
    handle = message["ReceiptHandle"]
    return f"Value {handle} for parameter ReceiptHandle is invalid. Reason: {reason}"


def received_thrice(sqs, url, **how):
    sqs.send(url, "a", **how)
    return [sqs.receive(url, VisibilityTimeout=seconds)[0] for seconds in (0, 0, 600)]


@pytest.fixture
def post(server):
    def post(body, headers, path="/"):
        with closing(http.client.HTTPConnection("127.0.0.1", server.port_of("SQS"))) as connection:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    return post


def test_an_earlier_handle_changes_and_deletes_a_standard_message(local):
    first, second, third = received_thrice(local, url := local.queue())
    assert len({each["ReceiptHandle"] for each in (first, second, third)}) == 3
    local.hide(url, second, 0)
    assert local.depths(url) == [1, 0, 0]
    local.hide(url, first, 600)
    assert local.depths(url) == [0, 1, 0]
    local.delete(url, first)
    assert local.depths(url) == [0, 0, 0]


def test_a_made_up_handle_that_names_the_row_does_nothing(local):
    first, *_ = received_thrice(local, url := local.queue())
    receipt = first["ReceiptHandle"][:-9]
    _, began, _, digits = receipt.split("-", 3)
    for forged in (f"{receipt[:-12]}{'0' * 12}", f"q-{began}-{'9' * 15}-{digits}"):
        local.delete(url, {"ReceiptHandle": handle_for(table_of(url), forged)})
    assert local.depths(url) == [0, 1, 0]


def test_an_earlier_handle_cannot_take_a_row_from_a_lease(local):
    first, *_ = received_thrice(local, url := local.queue())
    local.hide(url, first, 0)
    local.db.run(f"SELECT * FROM {table_of(url)} LIMIT 1 LEASE 60000")
    local.delete(url, first)
    assert local.depths(url) == [0, 1, 0]


def test_an_earlier_handle_outlives_a_restart(launch, connect):
    server = launch()
    sqs = connect("json", server.port_of("SQS"))
    first, *_ = received_thrice(sqs, name := table_of(sqs.queue()))
    server.crash_and_restart()
    sqs = connect("json", server.port_of("SQS"))
    assert sqs.depths(name) == [0, 1, 0]
    sqs.delete(name, first)
    assert sqs.depths(name) == [0, 0, 0]


def test_the_wording_by_which_clients_know_a_spent_handle(sqs):
    first, _, last = received_thrice(sqs, url := sqs.fifo(), group="g")
    late = "InvalidParameterValue", about(first, "The receipt handle has expired.")
    assert refused(sqs.delete, url, first) == late
    sqs.delete(url, last)
    assert refused(sqs.hide, url, last, 5) == ("InvalidParameterValue", about(last, GONE))
    entry = {"Id": "a", "ReceiptHandle": last["ReceiptHandle"], "VisibilityTimeout": 5}
    [failed] = sqs.change_message_visibility_batch(url, Entries=[entry])["Failed"]
    assert (failed["Code"], failed["Message"]) == ("ReceiptHandleIsInvalid", about(last, GONE))


def test_a_trace_header_becomes_the_attribute_unless_one_is_given(post, json_sqs, table):
    own = {"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=own"}}
    entries = [{"Id": "a", "MessageBody": "a"}]
    entries += [{"Id": "b", "MessageBody": "b", "MessageSystemAttributes": own}]
    headers = target("SendMessageBatch") | {"X-Amzn-Trace-Id": "Root=1-2"}
    post(json.dumps({"QueueUrl": table, "Entries": entries}), headers)
    traces = [each["Attributes"]["AWSTraceHeader"] for each in json_sqs.receive(table)]
    assert traces == ["Root=1-2", "Root=own"]


def test_an_attributes_name_may_have_any_letters_and_counts_in_bytes(sqs):
    url = sqs.queue(MaximumMessageSize=1024)
    attributes = {"größe": {"DataType": "String", "StringValue": "x"}}
    sqs.send(url, "a" * 1010, MessageAttributes=attributes)
    assert sqs.receive(url, MessageAttributeNames=["All"])[0]["MessageAttributes"] == attributes
    too_long = refusal(sqs.send, url, "a" * 1011, MessageAttributes=attributes)
    assert too_long == "InvalidParameterValue"


def test_clearing_the_key_leaves_no_encryption(local):
    url = local.queue(KmsMasterKeyId="k", KmsDataKeyReusePeriodSeconds=600)
    both = {"KmsMasterKeyId": "k", "SqsManagedSseEnabled": "true"}
    assert refusal(local.set, url, **both) == "InvalidAttributeName"
    local.set(url, KmsMasterKeyId="")
    left = {k: v for k, v in local.attributes(url).items() if "Kms" in k or "Sse" in k}
    assert left == {"SqsManagedSseEnabled": "false"}


def test_a_move_task_whose_destination_is_deleted(local):
    dead, to = local.queue("dead"), local.queue("to")
    local.queue(RedrivePolicy=local.redrive_to(dead))
    for body in "abc":
        local.send(dead, body)
    source = {"SourceArn": local.arn(dead)}
    local.start_message_move_task(
        **source, DestinationArn=local.arn(to), MaxNumberOfMessagesPerSecond=1
    )
    local.delete_queue(to)
    local.db.advance(2000)
    [task] = local.list_message_move_tasks(**source)["Results"]
    assert task["FailureReason"] == "AWS.SimpleQueueService.NonExistentQueue"


def test_a_query_that_accepts_json_gets_it(post, table):
    def ask(form):
        return post(form, FORM | {"Accept": "application/json, */*"}, f"/000000000000/{table}")

    def result(action, more=""):
        return ask(f"Action={action}{more}")[1][f"{action}Response"][f"{action}Result"]

    assert result("ReceiveMessage") == {"messages": None}
    pair = "&MessageAttribute.1.Name=n&MessageAttribute.1.Value.DataType=String"
    sent = result("SendMessage", f"&MessageBody=a{pair}&MessageAttribute.1.Value.StringValue=v")
    [message] = result("ReceiveMessage", "&MessageAttributeName.1=All")["messages"]
    assert (message["MessageId"], message["Body"]) == (sent["MessageId"], "a")
    value = {"DataType": "String", "StringValue": "v"}
    assert message["MessageAttributes"] == [{"Name": "n", "Value": value}]
    found = result("GetQueueAttributes", "&AttributeName.1=DelaySeconds")
    assert found == {"Attributes": [{"Name": "DelaySeconds", "Value": "0"}]}
    for action in ("ListQueues", "CreateQueue&QueueName=never"):
        status, answer = ask(f"Action={action}")
        assert (status, answer["Error"]["Code"]) == (400, "InvalidAction")


@pytest.mark.parametrize(
    ("headers", "scheme"),
    [
        ({"X-Forwarded-Proto": "https"}, "https"),
        ({"X-Forwarded-Proto": "HTTPS, http"}, "https"),
        ({"Forwarded": 'by=a;proto="https", proto=http'}, "https"),
        ({"X-Forwarded-Proto": "javascript"}, "http"),
    ],
)
def test_a_queues_url_has_the_scheme_that_the_client_used(post, table, headers, scheme):
    headers = target("GetQueueUrl") | headers | {"Host": "sqs.test"}
    url = post(json.dumps({"QueueName": table}), headers)[1]["QueueUrl"]
    assert url == f"{scheme}://sqs.test/000000000000/{table}"


def test_refusals_name_their_cause(local):
    assert "FIFO" in refused(local.send, local.fifo(), "a", "g", DelaySeconds=5)[1]
    local.queue(DelaySeconds=1)
    other = {"DelaySeconds": 1, "VisibilityTimeout": 5, "MessageRetentionPeriod": 60}
    assert refused(local.queue, **other)[1].endswith(
        "for MessageRetentionPeriod, VisibilityTimeout"
    )
    policy = '{"maxReceiveCount": 3}'
    assert refused(local.queue, "x", RedrivePolicy=policy)[1].endswith("no deadLetterTargetArn")
