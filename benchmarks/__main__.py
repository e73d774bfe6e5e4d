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
    cpu,
    definitions,
    jobs,
    journal,
    leases,
    memory,
    peers,
    procs,
    scale,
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
    "mysql": peers.mysql,
    "http": peers.http,
    "plain": peers.plain,
    "release": cpu.against_release,
    "memory": memory.tables,
    "memory-fifo": memory.fifo,
    "indexed": scale.indexed,
    "scale": scale.scale,
    "stalls": stalls.stalls,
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
    "sqs": sqs.against_moto,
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

# PYTHONPATH can put plain source in front of a compiled build, so this says which one runs.
shown = subprocess.check_output(
    INSTALLED, input="SHOW STATUS LIKE 'Compiled'", text=True, stderr=subprocess.DEVNULL
)
print(f"{shlex.join(INSTALLED)}: {shown.strip()}", file=sys.stderr)
os.sched_setaffinity(0, {LOAD_CORE})
for name in sys.argv[1:] or PARTS:
    if name not in (every := PARTS | OTHER_PARTS):
        sys.exit(f"the parts are {', '.join(every)}")
    every[name]()
