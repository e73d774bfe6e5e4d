"""Run with `make bench`, or `python -m benchmarks PART...`.

It measures the command in UNIFORM_COMMAND, or else the `uniform` that stands beside this Python.
BENCH_ROUNDS=1 takes one run of each instead of the median of three.
"""

import os
import shlex
import subprocess
import sys
from functools import partial

from benchmarks import (
    backup,
    cluster,
    commands,
    connections,
    cpu,
    cycle,
    definitions,
    fixture,
    jobs,
    journal,
    leases,
    memory,
    mysql,
    peers,
    procs,
    scale,
    searches,
    sqs,
    stalls,
    watching,
    web,
    workers,
)
from benchmarks.servers import INSTALLED, LOAD_CORE

PARTS = {
    "cpu": cpu.against_redis,
    "resp": peers.resp,
    "commands": commands.commands,
    "cycle": cycle.cycle,
    "wake": connections.wake,
    "connections": connections.connections,
    "huge": connections.huge_rows,
    "fsync": connections.syncing,
    "scans": searches.scans,
    "bounds": searches.bounds,
    "fixture": fixture.start,
    "mysql": peers.mysql,
    "prepared": mysql.prepared_and_logins,
    "http": peers.http,
    "plain": peers.plain,
    "release": cpu.against_release,
    "memory": memory.tables,
    "memory-fifo": memory.fifo,
    "indexed": scale.indexed,
    "scale": scale.scale,
    "stalls": stalls.stalls,
    "stalls-journalled": stalls.more_stalls,
    "leases": leases.leases,
    "jobs": jobs.jobs,
    "procs": procs.procs,
    "transforms": procs.transforms,
    "files": workers.files,
    "workers": workers.workers,
    "sinks": workers.sinks,
    "transfers": workers.transfers,
    "fastcgi": web.fastcgi,
    "proxy": web.proxy,
    "php": web.php,
    "sqs": sqs.against_intake,
    "sqs-tens": sqs.in_tens,
    "backlog": sqs.with_backlog,
    "journal": journal.throughput,
    "restore": journal.restore,
    "backup": backup.tools,
    "watching": watching.watching,
    "failover": cluster.failover,
    "cluster": cluster.throughput,
    "definitions": definitions.definitions,
}
# Only if asked for.
OTHER_PARTS = {
    "soak": journal.soak,
    "cluster-soak": cluster.soak,
    "cpu-small": partial(cpu.against_redis, cpu.SMALL),
    "cpu-large": partial(cpu.against_redis, cpu.LARGE),
    "cpu-varied": partial(cpu.against_redis, cpu.VARIED),
}
# What `quick` stands for: the main comparisons, in under five minutes. None needs the release.
QUICK = ("cpu-small", "cycle", "wake", "connections", "mysql", "http", "sqs")

# PYTHONPATH can put plain source in front of a compiled build, so this says which one runs.
shown = subprocess.check_output(
    INSTALLED, input="SHOW STATUS LIKE 'Compiled'", text=True, stderr=subprocess.DEVNULL
)
print(f"{shlex.join(INSTALLED)}: {shown.strip()}", file=sys.stderr)
os.sched_setaffinity(0, {LOAD_CORE})
every = PARTS | OTHER_PARTS
names = [name for word in sys.argv[1:] or PARTS for name in (QUICK if word == "quick" else [word])]
if not every.keys() >= set(names):
    sys.exit(f"the parts are quick, {', '.join(every)}")
for name in names:
    every[name]()
