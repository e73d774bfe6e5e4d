"""Kills, pauses and partitions under mixed traffic. `make test-faults` brings 200."""

import json
import os
import subprocess
import sys

import pytest
from msgspec import msgpack

from tests.cluster.faults import checker
from tests.cluster.faults.history import History
from tests.cluster.faults.network import isolated
from tests.support.faketime import WallClock
from tests.support.process import ROOT
from tests.support.programs import program

FAULTS, SEED = int(os.environ.get("FAULTS", 4)), int(os.environ.get("FAULT_SEED", 1))


def history_of(folder, *flags):
    # The scenario is another process, which could not skip the test for want of these.
    program("etcd")
    WallClock(folder / "clock")
    scenario = sys.executable, "-m", "tests.cluster.faults.scenario", folder, "--seed", SEED
    subprocess.run(isolated(*scenario, *flags), cwd=ROOT, stdin=subprocess.DEVNULL, check=True)
    return msgpack.decode((folder / "history").read_bytes(), type=History)


@pytest.mark.timeout(180 + 30 * FAULTS)
def test_faults_lose_nothing_bring_nothing_back_and_keep_order(tmp_path):
    history = history_of(tmp_path, "--faults", FAULTS)
    totals = checker.totals(history)
    print(json.dumps(totals, indent=2))
    found = checker.findings(history)
    assert not found, "\n".join([f"{len(found)} findings; the logs are in {tmp_path}", *found[:20]])
    # On a busy machine, a single try may miss its moment.
    for kind, tries in totals["kinds"].items():
        assert "during" not in kind or tries < 5 or kind in totals["on time"]


def test_without_the_fence_two_leaders_acknowledge(tmp_path):
    history = history_of(tmp_path, "--unfenced", "--only", "pause the leader", "--faults", 5)
    found = checker.findings(history)
    print(*found[:20], sep="\n")
    assert [line for line in found if line.startswith("two leaders") and "kind='push'" in line]
