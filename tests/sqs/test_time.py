"""What takes time, on a fake clock."""

import random
from collections import defaultdict
from unittest.mock import patch

import pytest

from tests.sqs.clients import Refused, refusal, table_of
from tests.sqs.conftest import LocalClient
from tests.sqs.test_messages import entries
from tests.support.process import replaces_a_function
from uniform.actors.store import search
from uniform.actors.store.groups import fnv1a
from uniform.actors.table import dispatcher as dispatcher
from uniform.actors.table import reads


def test_each_receive_has_a_new_handle_and_the_first_ones_time(local, db):
    local.send(url := local.queue(), "a")
    db.advance(500)
    [first] = local.receive(url)
    db.advance(29_999)
    assert local.receive(url) == []
    db.advance(1)
    [second] = local.receive(url, VisibilityTimeout=5)
    assert second["Attributes"] == first["Attributes"] | {"ApproximateReceiveCount": "2"}
    local.delete(url, first)
    assert (refusal(local.hide, url, first, 1), local.depths(url)) == (
        "InvalidParameterValue",
        [0, 0, 0],
    )


def test_a_change_counts_from_the_call_and_cannot_pass_twelve_hours(local, db):
    local.send(url := local.queue(), "a")
    [message] = local.receive(url)
    db.advance(20_000)
    assert refusal(local.hide, url, message, 43_181) == "InvalidParameterValue"
    local.hide(url, message, 100)
    db.advance(99_999)
    assert local.depths(url) == [0, 1, 0]
    db.advance(1)
    assert local.depths(url) == [1, 0, 0]


def test_a_lapsed_handle_still_works_on_a_standard_queue_only(local, db):
    url, fifo = local.queue(), local.fifo()
    for each in (url, fifo):
        local.send(each, "a", "g")
    [ours], [theirs] = local.receive(url), local.receive(fifo)
    db.advance(30_000)
    assert refusal(local.delete, fifo, theirs) == "InvalidParameterValue"
    local.hide(url, ours, 5)
    assert local.depths(url) == [0, 1, 0]
    db.advance(5000)
    local.delete(url, ours)
    assert (local.depths(url), local.depths(fifo)) == ([0, 0, 0], [1, 0, 0])


def test_a_message_out_of_attempts_moves_only_at_the_next_receive(local, db):
    dead = local.queue("dead")
    url = local.queue(RedrivePolicy=local.redrive_to(dead))
    local.send_message_batch(url, Entries=entries("slow", "lost"))
    slow, _ = local.receive(url)
    db.advance(60_000)
    local.delete(url, slow)
    assert (local.depths(url), local.depths(dead)) == ([1, 0, 0], [0, 0, 0])
    assert (local.bodies(url), local.bodies(dead)) == ([], ["lost"])


def test_a_consumer_that_is_waiting_counts_as_that_receive(local, db):
    dead = local.queue("dead")
    url = local.queue(RedrivePolicy=local.redrive_to(dead), VisibilityTimeout=1)
    local.send(url, "a")
    local.receive(url)
    poll = local.begin("receive_message", QueueUrl=url, WaitTimeSeconds=20)
    db.advance(1000)
    assert (poll.done, local.bodies(dead)) == (False, ["a"])


def test_a_dead_fifo_message_frees_its_group_at_once(local):
    dead = local.fifo("dead")
    url = local.fifo(RedrivePolicy=local.redrive_to(dead), VisibilityTimeout=0)
    local.send(dead, "a", "g")
    local.send_message_batch(url, Entries=entries("a", "b", MessageGroupId="g"))
    assert [local.bodies(url, 1) for _ in range(3)] == [["a"], ["b"], []]
    assert local.bodies(dead) == ["a", "a", "b"]


def test_a_messages_delay_stands_in_place_of_the_queues(local, db):
    url = local.queue(DelaySeconds=10, VisibilityTimeout=999)
    for body, delay in (
        ("queue's", {}),
        ("none", {"DelaySeconds": 0}),
        ("own", {"DelaySeconds": 20}),
    ):
        local.send(url, body, **delay)
    db.push(table_of(url), {"Body": "pushed"})
    for expected in (["none"], ["queue's", "pushed"], ["own"]):
        assert local.bodies(url) == expected
        db.advance(10_000)


def test_changing_a_fifo_queues_delay_keeps_its_order(local, db):
    url = local.fifo(DelaySeconds=60)
    local.send(url, "a", "g", DelaySeconds=0)
    db.advance(10_000)
    local.set(url, DelaySeconds=20)
    local.send(url, "b", "g")
    db.advance(9_999)
    assert local.depths(url) == [0, 0, 2]
    local.set(url, DelaySeconds=0)
    local.send(url, "c", "g")
    assert local.bodies(url) == ["a", "b", "c"]


def test_lowering_the_retention_hits_stored_messages(local, db):
    local.send(url := local.queue(), "old")
    db.advance(61_000)
    local.send(url, "new")
    local.set(url, MessageRetentionPeriod=60)
    assert local.bodies(url) == ["new"]


def test_the_queues_wait_applies_unless_a_receive_has_its_own(local, db):
    url = local.queue(ReceiveMessageWaitTimeSeconds=5)
    assert local.receive(url, WaitTimeSeconds=0) == []
    poll = local.begin("receive_message", QueueUrl=url)
    db.advance(4999)
    assert not poll.done
    db.advance(1)
    assert poll.outcomes == [{}]


def test_a_delete_wakes_whoever_waits_for_that_group(local):
    url = local.fifo()
    local.send_message_batch(url, Entries=entries("a", "b", MessageGroupId="g"))
    [first] = local.receive(url, 1)
    poll = local.begin("receive_message", QueueUrl=url, WaitTimeSeconds=20)
    assert not poll.done
    local.delete(url, first)
    assert poll.outcomes[0]["Messages"][0]["Body"] == "b"


def test_a_head_that_is_visible_again_comes_alone_after_groups_already_waiting(local):
    url = local.fifo()
    local.send_message_batch(url, Entries=entries("a1", "a2", MessageGroupId="a"))
    head, _ = local.receive(url)
    for body in ("a3", "b1"):
        local.send(url, body, body[0])
    local.hide(url, head, 0)
    assert local.bodies(url) == ["b1", "a1"]


@pytest.mark.parametrize(("scope", "kept"), [("queue", 1), ("messageGroup", 2)])
def test_duplicates_are_known_for_five_minutes_within_their_scope(local, db, scope, kept):
    url = local.fifo()
    local.send(url, "a", "one")
    local.set(url, DeduplicationScope=scope)
    db.advance(299_999)
    for group in ("one", "two"):
        local.send(url, "a", group)
    assert local.depths(url)[0] == kept
    db.advance(1)
    local.send(url, "a", "one")
    assert local.depths(url)[0] == kept + 1


def test_a_repeated_receive_restarts_the_timeout_for_five_minutes(local, db):
    url, attempt = local.fifo(VisibilityTimeout=200), {"ReceiveRequestAttemptId": "x"}
    local.send(url, "a", "g")
    messages = local.receive(url, **attempt)
    db.advance(250_000)
    assert local.receive(url, **attempt) == messages
    db.advance(199_999)
    assert local.receive(url, **attempt) == []


def test_a_quiet_tenant_does_not_wait_behind_a_noisy_one(local, db):
    url = local.queue()
    db.push(table_of(url), *({"Body": "plain"} for _ in range(500)))
    db.push(table_of(url), *({"Body": "noisy", "MessageGroupId": "noisy"} for _ in range(500)))
    local.send(url, "quiet", "quiet")
    assert [local.bodies(url, 1)[0] for _ in range(4)] == ["plain", "noisy", "quiet", "plain"]
    assert sorted(local.bodies(url)) == ["noisy"] * 5 + ["plain"] * 5


def test_too_many_in_flight(local):
    url, fifo = local.queue(), local.fifo()
    with patch.object(reads, "MAX_IN_FLIGHT", 1):
        for each in (url, fifo):
            for group in "ab":
                local.send(each, group, group if each == fifo else None)
            local.receive(each, 1)
        assert [refusal(local.receive, url, most) for most in (1, 2)] == ["OverLimit"] * 2
        assert local.receive(fifo) == []


@pytest.mark.parametrize("cooldowns", [False, True])
def test_awss_cooldowns_are_optional(db, cooldowns):
    local = LocalClient(db, aws_cooldowns=cooldowns)
    local.delete_queue(local.queue("gone"))
    local.purge_queue(url := local.queue())
    if cooldowns:
        db.advance(59_999)
        assert refusal(local.queue, "gone") == "QueueDeletedRecently"
        assert refusal(local.purge_queue, url) == "PurgeQueueInProgress"
        db.advance(1)
    local.purge_queue(url)
    assert local.depths(local.queue("gone")) == [0, 0, 0]


def test_a_move_task_keeps_to_its_rate_and_fails_without_loss(local, db):
    dead, small = local.queue("dead"), "small"
    db.run("CREATE TABLE small ({Size: 25})")
    local.queue(RedrivePolicy=local.redrive_to(dead))
    db.push(table_of(dead), *({"n": n} for n in range(40)))
    arns = {"SourceArn": local.arn(dead), "DestinationArn": local.arn(small)}
    local.start_message_move_task(**arns, MaxNumberOfMessagesPerSecond=20)
    db.advance(999)
    assert local.depths(small)[0] == 20
    db.advance(5000)
    [task] = local.list_message_move_tasks(SourceArn=arns["SourceArn"])["Results"]
    assert (task["Status"], task["FailureReason"][:10]) == ("FAILED", "Table full")
    assert (task["ApproximateNumberOfMessagesMoved"], local.depths(dead)) == (25, [15, 0, 0])


# Throttling


def bucket(side, capacity=10, refill=1):
    return {f"Throttle{side}Capacity": capacity, f"Throttle{side}RefillPerSecond": refill}


def allowed(call, *arguments, **parameters):
    """How many calls pass before one is throttled."""
    for passed in range(100):
        try:
            call(*arguments, **parameters)
        except Refused as error:
            return passed if error.code == "Throttling" else error
    return "all"


@pytest.mark.parametrize(
    "values", [(10, 0), (0, 1), (9, 1), (10, 11), (100_001, 1), (-10, -1), ("nan", 1), ("inf", 1)]
)
def test_a_bucket_that_cannot_be_is_refused(local, values):
    assert refusal(local.queue, **bucket("Default", *values)) == "InvalidAttributeValue"


def test_a_batch_is_charged_by_entry_and_a_refusal_spends_nothing(local, db):
    url = local.queue(**bucket("Send", 12, 0.5))
    local.send_message_batch(url, Entries=entries(*"abcdefghi"))
    with pytest.raises(Refused) as caught:
        local.send_message_batch(url, Entries=entries(*"abcdefgh"))
    assert (caught.value.headers["Retry-After"], local.depths(url)[0]) == ("10", 9)
    assert allowed(local.send, url, "a") == 3
    db.advance(4000)
    assert (allowed(local.send, url, "a"), allowed(local.receive, url)) == (2, "all")


def test_receives_deletes_and_changes_share_a_bucket(local):
    url = local.queue(**bucket("Recv"))
    local.send_message_batch(url, Entries=entries(*"abcd"))
    handles = [{"Id": m["Body"], "ReceiptHandle": m["ReceiptHandle"]} for m in local.receive(url)]
    local.change_message_visibility_batch(
        url, Entries=[h | {"VisibilityTimeout": 9} for h in handles]
    )
    local.delete_message_batch(url, Entries=handles[:3])
    assert (allowed(local.receive, url), allowed(local.attributes, url)) == (2, "all")


def test_sides_without_a_bucket_share_the_default(local):
    url = local.fifo(PartitionCount=4, **bucket("Default"))
    for group in "abcd":
        local.send(url, group, group)
    assert allowed(local.receive, url) == 6
    local.set(url, **bucket("Send", 20))
    assert (allowed(local.send, url, "a", "g"), allowed(local.receive, url)) == (20, 0)


def test_only_a_real_change_or_an_idle_hour_fills_a_bucket(local, db):
    url = local.queue(**bucket("Send", 10, 0.00001))
    assert allowed(local.send, url, "a") == 10
    local.set(url, **bucket("Send", "10.0", "1e-5"), VisibilityTimeout=1)
    local.purge_queue(url)
    with pytest.raises(Refused) as caught:
        local.send(url, "a")
    assert caught.value.headers["Retry-After"] == "3600"
    local.set(url, ThrottleSendCapacity=11)
    assert allowed(local.send, url, "a") == 11
    db.advance(3_600_001)
    assert allowed(local.send, url, "a") == 11
    local.delete_queue(url)
    assert allowed(local.send, local.queue(**bucket("Send", 11, 0.00001)), "a") == 11


# Partitions


def sent_by_partition(db, url):
    return db.column(f"SHOW PARTITIONS FROM {table_of(url)}", "Sent")


def test_groups_are_routed_by_fnv1a(local, db):
    assert (fnv1a(b"a"), fnv1a(b"foobar")) == (0xE40C292C, 0xBF9CF968)
    split = local.fifo("a", PartitionCount=8)
    narrow = local.fifo("b", PartitionCount=8, FifoThroughputLimit="perQueue")
    for url in (split, narrow):
        for group in ("a", "foobar"):
            local.send(url, "the same body", group)
    assert sent_by_partition(db, split) == [1, 0, 0, 0, 1, 0, 0, 0]
    assert sent_by_partition(db, narrow) == [2, 0, 0, 0, 0, 0, 0, 0]


def test_receives_rotate_among_partitions(local):
    url = local.fifo(PartitionCount=2)
    crowded = [group for group in map(str, range(20)) if fnv1a(group.encode()) & 1 == 0]
    for group in [*crowded, "b"]:
        local.send(url, group, group)
    assert [local.bodies(url, 1)[0] for _ in range(3)] == [crowded[0], "b", crowded[1]]


def test_partition_rules(local):
    assert refusal(local.fifo, PartitionCount=3) == "InvalidAttributeValue"
    assert (
        refusal(local.fifo, PartitionCount=2, DeduplicationScope="queue") == "InvalidParameterValue"
    )
    split, whole = local.fifo("a", PartitionCount=2), local.fifo("b", PartitionCount=0)
    local.set(split, PartitionCount=2, DeduplicationScope="messageGroup")
    for url, change in [
        (split, {"PartitionCount": 4}),
        (split, {"FifoThroughputLimit": "perQueue"}),
        (split, {"DeduplicationScope": "queue"}),
        (whole, {"PartitionCount": 2}),
    ]:
        assert refusal(local.set, url, VisibilityTimeout=1, **change) == "InvalidAttributeValue"
        assert local.attributes(url)["VisibilityTimeout"] == "30"


@replaces_a_function
def test_a_receive_looks_at_no_row_of_a_blocked_group(local, db):
    url = local.fifo()
    db.push(table_of(url), *({"Body": str(n), "MessageGroupId": "long"} for n in range(2000)))
    local.receive(url, 1)
    local.send(url, "x", "short")
    with patch.object(search, "fields_of", wraps=search.fields_of) as looks:
        assert db.column(f"SELECT * FROM {table_of(url)} WHERE Body != ''", "Body") == ["x"]
    assert looks.call_count == 1


@pytest.mark.parametrize("partitions", [1, 8])
@pytest.mark.parametrize("seed", range(15))
def test_no_group_is_ever_out_of_order_and_nothing_is_lost_or_comes_back(
    local, db, partitions, seed
):
    dice, url = random.Random(seed), local.fifo(PartitionCount=partitions, VisibilityTimeout=3)
    # For each group, what is not deleted yet; and for each message, its handle and until when.
    left, out, now = defaultdict(list), {}, 0

    def note_taken(bodies):
        for at, body in enumerate(bodies):
            older = left[body[0]][: left[body[0]].index(body)]
            assert set(older) <= set(bodies[:at])
            assert out.get(body, (None, 0))[1] <= now
        heads = {group[0] for group in left.values() if group}
        return {head for head in heads if out.get(head, (None, 0))[1] <= now} - {*bodies}

    for step in range(400):
        action = dice.choices(
            ["send", "receive", "delete", "hide", "wait", "pop"], [8, 5, 8, 1, 2, 1]
        )[0]
        body = dice.choice(sorted(out)) if out else None
        if action == "send":
            group = dice.choice("abcdefghij")
            left[group].append(f"{group}{step}")
            local.send(url, f"{group}{step}", group)
        elif action == "receive":
            messages = local.receive(url, most := dice.randint(1, 10))
            assert not note_taken([m["Body"] for m in messages]) or len(messages) == most
            out |= {message["Body"]: (message, now + 3000) for message in messages}
        elif action == "pop":
            note_taken(popped := db.column(f"SELECT * FROM {table_of(url)} LIMIT 2", "Body"))
            for each in popped:
                left[each[0]].remove(each)
                out.pop(each, None)
        elif action == "wait":
            db.advance(pause := dice.randrange(2500))
            now += pause
        elif body and out[body][1] <= now:
            assert refusal(local.delete, url, out[body][0]) == "InvalidParameterValue"
        elif body and action == "hide":
            local.hide(url, out[body][0], seconds := dice.randrange(4))
            out[body] = out[body][0], now + 1000 * seconds
        elif body:
            local.delete(url, out.pop(body)[0])
            left[body[0]].remove(body)
    db.advance(4000)
    rest = db.column(f"SELECT * FROM {table_of(url)}", "Body")
    assert {g: [body for body in rest if body[0] == g] for g in left} == left


# Order, where it is easily lost


def test_fifo_dead_letters_keep_their_order_both_ways(local, db):
    dead = local.fifo("dead")
    url = local.fifo(RedrivePolicy=local.redrive_to(dead))
    local.send_message_batch(url, Entries=entries(*"123", MessageGroupId="g"))
    local.hide(url, local.receive(url)[0], 60)
    for _ in range(2):
        db.advance(30_000)
        assert local.receive(url) == []
    assert local.bodies(dead, 1) == ["1"]
    for _ in range(2):
        local.start_message_move_task(SourceArn=local.arn(dead))
        db.advance(30_000)
    assert local.bodies(url) == [*"123"]


def stuck(local, db, make):
    """A queue whose three messages are out of attempts, and have nowhere to go."""
    db.run("CREATE TABLE full ({Size: 1})", "RPUSH full 'x'")
    name = table_of(url := make())
    db.run(f"ALTER TABLE {name} ({{MaxAttempts: 1, DeadLetterTable: 'full'}})")
    local.send_message_batch(url, Entries=entries(*"123", MessageGroupId="g"))
    messages = local.receive(url)
    db.advance(30_000)
    assert local.receive(url) == []
    return url, messages


def test_a_message_that_is_stuck_can_be_deleted(local, db):
    url, messages = stuck(local, db, local.queue)
    local.delete(url, messages[1])
    local.set(url, RedrivePolicy="")
    assert local.bodies(url) == ["1", "3"]


def test_stuck_messages_return_in_order_and_only_once_they_have_attempts(local, db):
    url, _ = stuck(local, db, local.fifo)
    local.send(url, "4", "g")
    local.tag_queue(url, Tags={"a": "b"})
    assert local.depths(url) == [1, 0, 3]
    local.set(url, RedrivePolicy="")
    assert local.bodies(url) == [*"1234"]


def test_a_tenants_lapsed_messages_return_in_order(local, db):
    local.send_message_batch(url := local.queue(), Entries=entries(*"1234", MessageGroupId="g"))
    local.receive(url, 3)
    db.advance(30_000)
    assert local.bodies(url) == [*"1234"]


def test_a_new_limit_applies_to_earlier_receives_and_the_count_goes_on(local):
    last = local.queue("last")
    dead = local.queue("dead", VisibilityTimeout=0, RedrivePolicy=local.redrive_to(last))
    local.send(url := local.queue(VisibilityTimeout=0), "a")
    assert [len(local.receive(url)) for _ in range(5)] == [1] * 5
    local.set(url, RedrivePolicy=local.redrive_to(dead, 3))
    assert [len(local.receive(each)) for each in (url, dead, dead)] == [0, 1, 0]
    assert local.receive(last)[0]["Attributes"]["ApproximateReceiveCount"] == "7"


def test_a_waiter_gets_the_row_behind_one_that_has_died(local, db):
    url = local.fifo(RedrivePolicy=local.redrive_to(local.fifo("dead")))
    local.send_message_batch(url, Entries=entries("a1", "a2", MessageGroupId="a"))
    local.receive(url, 1)
    waiter = db.start(f"SELECT Body FROM {table_of(url)} WHERE Body = 'a2' WAIT 99000")
    db.advance(30_000)
    assert waiter.value == [{"Body": "a2"}]


def test_a_long_poll_is_woken_when_fewer_are_in_flight(local):
    local.send_message_batch(url := local.queue(), Entries=entries("a", "b"))
    with patch.object(reads, "MAX_IN_FLIGHT", 1):
        [first] = local.receive(url, 1)
        poll = local.begin("receive_message", QueueUrl=url, WaitTimeSeconds=20)
        assert not poll.done
        local.delete(url, first)
    assert poll.outcomes[0]["Messages"][0]["Body"] == "b"


def test_a_full_fifo_queue_still_acknowledges_a_duplicate(db):
    local = LocalClient(db, queue_size=1)
    first = local.send(url := local.fifo(), "a", "g")
    assert (local.send(url, "a", "g"), refusal(local.send, url, "b", "g")) == (first, "OverLimit")
