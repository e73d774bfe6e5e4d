"""A long job's record is written in slices, and still counts whole or not at all."""

import errno
import os
import shutil
from itertools import count
from unittest.mock import patch

import pytest

from tests.journal.test_folder import open_db
from uniform.actors.runtime.time_slice import SLICE_SECONDS
from uniform.grammar.limits import MIB

ROWS = 6000


@pytest.fixture
def db(tmp_path):
    db = open_db(tmp_path / "data")
    db.run("CREATE TABLE t ({Size: 9999})", "CREATE TABLE u")
    db.push("t", *({"n": n, "s": "x" * 700} for n in range(ROWS)))
    db.database.log.may_block = False
    ticks = count()
    db.actor_of("t").table.time_slice.stopwatch = lambda: next(ticks) * SLICE_SECONDS * 2
    return db


def update(db):
    return db.begin("UPDATE t SET m = 1", db.new_session())


def updated_in_copy(tmp_path, name):
    copy = open_db(shutil.copytree(tmp_path / "data", tmp_path / name))
    return copy.run("SELECT COUNT(*) FROM t WHERE m = 1"), copy.run("LLEN u")


def test_a_crash_between_slices_leaves_none_of_it(db, tmp_path):
    job, sizes, found, pwrite = update(db), [], [], os.pwrite

    def write(descriptor, data, offset):
        sizes.append(len(data))
        if data and len(sizes) > 1:
            shutil.copytree(tmp_path / "data", tmp_path / f"crash{len(sizes)}")
            found.append(job.done)
        return pwrite(descriptor, data, offset)

    with patch.object(os, "pwrite", write):
        db.advance()
    assert job.value == ROWS
    assert max(sizes) < sum(sizes) / 3 > MIB
    assert found
    assert not any(found)
    for crashed in tmp_path.glob("crash*"):
        assert open_db(crashed).run("SELECT COUNT(*) FROM t WHERE m = 1") == 0
    assert updated_in_copy(tmp_path, "after") == (ROWS, 0)


@pytest.mark.parametrize("failing", [None, 2])
def test_it_is_written_whole_before_a_later_record(db, tmp_path, failing):
    job, later, writes, pwrite = update(db), [], count(1), os.pwrite
    session = db.new_session()

    def write(descriptor, data, offset):
        if (number := next(writes)) == 1:
            later.append(db.begin("RPUSH u 'a'", session))
        if number == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data, offset)

    with patch.object(os, "pwrite", write):
        db.advance()
    assert (job.value, later[0].value) == (ROWS, 1)
    assert updated_in_copy(tmp_path, "after") == (ROWS, 1)
