"""Programs that were written for Redis, as they come."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import redis

from tests.support.process import eventually, free_port, is_listening
from tests.support.programs import missing, program

HERE = Path(__file__).parent
JOBS = ["first", "slow", "last"]


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def consumer(kind, server, key, *words):
    command = sys.executable, HERE / "consumers.py", kind
    if kind == "ioredis":
        if not (HERE.parent / "clients/node_modules/ioredis").exists():
            missing("the npm package ioredis (make node-clients)")
        command = program("node"), HERE.parent / "clients/scripts/ioredis-group.js"
    return running(*command, server.resp_port, key, *words)


def jobs_of(process, count):
    return [process.stdout.readline().strip() for _ in range(count)]


@pytest.mark.parametrize("kind", ["moving", "grouped", "ioredis"])
def test_a_job_outlives_its_consumer(auto, key, kind):
    client = auto.redis()
    if kind != "moving":
        client.xgroup_create(key, "g", mkstream=True)
    with consumer(kind, auto, key, "doomed", "hang") as doomed:
        for job in JOBS:
            client.rpush(key, job) if kind == "moving" else client.xadd(key, {"job": job})
        assert jobs_of(doomed, 2) == ["first", "slow"]
    with consumer(kind, auto, key, "heir") as heir:
        assert sorted(jobs_of(heir, 2)) == ["last", "slow"]
        tables = f"SHOW TABLES LIKE '{key}%'"
        eventually(lambda: not any(t["Ready"] or t["Leased"] for t in auto.run(tables)))


def publish(server, jobs, **where):
    from faststream.redis import RedisBroker

    async def send():
        async with RedisBroker(f"redis://127.0.0.1:{server.resp_port}") as broker:
            for job in jobs:
                await broker.publish(job, **where)

    asyncio.run(send())


def test_a_faststream_entry_outlives_its_consumer(auto, key):
    with consumer("faststream-stream", auto, key, "doomed", "hang") as doomed:
        eventually(lambda: auto.run(f"SHOW GROUPS LIKE '{key}'"), 60)
        publish(auto, JOBS[:2], stream=key)
        assert jobs_of(doomed, 2) == ["first", "slow"]
    with consumer("faststream-stream", auto, key, "heir") as heir:
        assert jobs_of(heir, 1) == ["slow"]
        eventually(lambda: auto.redis().xlen(key) == 0)


def test_a_faststream_list_loses_only_the_job_in_hand_as_on_redis(auto, key):
    publish(auto, JOBS, list=key)
    with consumer("faststream-list", auto, key, "doomed", "hang") as doomed:
        assert jobs_of(doomed, 2) == ["first", "slow"]
    with consumer("faststream-list", auto, key, "heir") as heir:
        assert jobs_of(heir, 1) == ["last"]


def test_redis_exporter_shows_the_depth_of_each_queue(auto, key):
    client, port = auto.redis(), free_port()
    client.rpush(f"{key}:mail", "a", "b", "c")
    client.xgroup_create(stream := f"{key}:events", "g", mkstream=True)
    client.xadd(stream, {"f": "v"}), client.xadd(stream, {"f": "v"})
    client.xreadgroup("g", "c", {stream: ">"}, count=1)
    with running(
        *(program("prometheus-redis-exporter"), f"--web.listen-address=127.0.0.1:{port}"),
        *(f"--redis.addr=redis://127.0.0.1:{auto.resp_port}", f"--check-keys={key}:*"),
        f"--check-streams={stream}",
    ):
        eventually(lambda: is_listening(port))
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
            lines = page.read().decode().splitlines()
    assert {
        "redis_up 1",
        f'redis_key_size{{db="db0",key="{key}:mail"}} 3',
        f'redis_stream_length{{db="db0",stream="{stream}"}} 2',
        f'redis_stream_group_messages_pending{{db="db0",group="g",stream="{stream}"}} 1',
    } <= set(lines)
    assert any(line.startswith("redis_connected_clients ") for line in lines)


def test_huey_takes_a_job_and_then_fails_as_the_manual_says(auto, key):
    from huey import RedisHuey

    huey, ran = RedisHuey(key, host="127.0.0.1", port=auto.resp_port), []
    huey.task(name="job")(lambda: ran.append(1))()
    task = huey.dequeue()
    with pytest.raises(redis.ResponseError, match="unknown command"):
        huey.execute(task)
    assert (ran, huey.pending_count()) == ([], 0)
    huey.storage.close()
