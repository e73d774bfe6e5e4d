"""Run with `make bench`, or `python -m benchmarks [PART ...]`."""

import sys

from benchmarks import peers

PARTS = {"resp": peers.resp, "mysql": peers.mysql, "memory": peers.memory}

for name in sys.argv[1:] or PARTS:
    if name not in PARTS:
        sys.exit(f"the parts are {', '.join(PARTS)}")
    PARTS[name]()
