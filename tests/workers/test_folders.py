"""PUSH_TO_FILE on file systems that cannot sync a folder, of which none can be mounted here."""

import errno
import sys

import pytest

# Runs Uniform with a system call that notes each folder it is given, and fails with an errno.
FAULTY = """
import os, runpy, sys
name, number, real = sys.argv.pop(1), int(sys.argv.pop(1)), dict(vars(os))
def faulty(target, *rest, **named):
    if os.path.isdir(target):
        print(os.path.realpath(f"/proc/self/fd/{target}"), flush=True)
        if number:
            raise OSError(number, os.strerror(number))
    return real[name](target, *rest, **named)
setattr(os, name, faulty)
runpy.run_module("uniform", run_name="__main__")
"""


@pytest.fixture
def write(launch, tmp_path):
    def write(call, number):
        command = sys.executable, "-c", FAULTY, call, str(number)
        server = launch("CREATE TABLE t", "--memory", command=command)
        server.push("t", {"n": 1})
        server.start_worker("PUSH_TO_FILE", "t", FilePath=f"{tmp_path}/a/b", MaxRuns=1)
        shown = server.await_worker("t", Runs=1)
        return shown, list((tmp_path / "a/b").iterdir()), server.stdout.split()

    return write


@pytest.mark.parametrize("fault", [("fsync", errno.EINVAL), ("open", errno.EACCES)])
def test_a_folder_that_can_never_be_synced_gets_one_file(write, fault):
    shown, files, _ = write(*fault)
    assert (shown["Delivered"], len(files)) == (1, 1)


def test_a_sync_that_fails_is_no_delivery_and_leaves_no_file(write):
    shown, files, _ = write("fsync", errno.EIO)
    assert (shown["Delivered"], files) == (0, [])
    assert "Input/output error" in shown["LastError"]


def test_new_folders_are_synced_into_their_parents(write, tmp_path):
    assert sorted(write("fsync", 0)[2]) == [f"{tmp_path}{below}" for below in ("", "/a", "/a/b")]
