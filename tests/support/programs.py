"""Outside programs: a test skips without one, except in CI, where that is a failure."""

import os
import shutil
import subprocess

import pytest


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must run every test")
    pytest.skip(f"{what} is not installed")


def program(name):
    return shutil.which(name) or missing(name)


def output_of(*command, stdin=b""):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()
