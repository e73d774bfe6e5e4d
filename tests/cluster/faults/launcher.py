"""Starts a node of the fault test: as it is, or with `--unfenced` first, without its fence.

It forks one for each line of input, which saves importing Uniform after each kill. It prints the
node's process id, and later its status.
"""

import os
import select
import sys
import time

import uniform.server.service  # noqa: F401
from uniform.actors.cluster.etcd_log import EtcdLog
from uniform.cli import main


def remove_fence():
    """A takeover both rewrites the owner and fills the next entry, so either of an append's
    conditions would stop a deposed leader. Without a fence it has neither. All else stays."""
    send = EtcdLog._send
    EtcdLog._send = lambda log, etcd, conditions, *rest: send(log, etcd, [], *rest)


if __name__ == "__main__":
    # libfaketime 0.9.10 makes time.sleep fail with EINVAL.
    time.sleep = lambda seconds: select.select([], [], [], seconds)
    if sys.argv[1] == "--unfenced":
        del sys.argv[1]
        remove_fence()
    while os.read(0, 1):
        if (pid := os.fork()) == 0:
            os.dup2(2, 1)
            sys.exit(main())
        print(pid, flush=True)
        print(os.waitpid(pid, 0)[1], flush=True)
