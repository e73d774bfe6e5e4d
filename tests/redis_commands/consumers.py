"""Consumers as their libraries' manuals show them. Each prints a job, and hangs if that is "slow"
and it was told to. Run as: python consumers.py KIND PORT KEY NAME [hang]"""

import asyncio
import sys
import time

import redis

kind, port, key, name, *hangs = sys.argv[1:]


def work(job):
    print(job, flush=True)
    if hangs and job == "slow":
        time.sleep(600)


def moving():
    client, own = redis.Redis("127.0.0.1", int(port), decode_responses=True), f"{key}:working"
    while client.lmove(own, key, "RIGHT", "LEFT"):
        pass
    while True:
        if job := client.blmove(key, own, 1):
            work(job)
            client.lrem(own, 1, job)


def grouped():
    client = redis.Redis("127.0.0.1", int(port), decode_responses=True, protocol=2)
    entries = client.xautoclaim(key, "g", name, 0)[1]
    while True:
        for entry, fields in entries:
            work(fields["job"])
            client.xack(key, "g", entry)
        found = client.xreadgroup("g", name, {key: ">"}, count=1, block=1000)
        entries = found[0][1] if found else []


def faststream():
    from faststream import FastStream
    from faststream.redis import RedisBroker, StreamSub

    async def handle(job: str):
        work(job)

    broker = RedisBroker(f"redis://127.0.0.1:{port}", logger=None)
    if kind == "faststream-list":
        broker.subscriber(list=key)(handle)
    else:
        # A subscriber either reads new entries, or claims those that others have left.
        idle = None if hangs else 1
        broker.subscriber(stream=StreamSub(key, group="g", consumer=name, min_idle_time=idle))(
            handle
        )
    asyncio.run(FastStream(broker, logger=None).run())


{"moving": moving, "grouped": grouped}.get(kind, faststream)()
