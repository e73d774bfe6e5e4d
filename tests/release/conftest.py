import os
import shlex
from subprocess import CalledProcessError

import pytest

from tests.release.checkout import RELEASE, unpack_release
from tests.support.process import UNIFORM
from tests.support.programs import missing


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The command that runs the released version."""
    try:
        return unpack_release(tmp_path_factory.mktemp("release"))
    except CalledProcessError:
        return missing(f"the git history back to {RELEASE}")


@pytest.fixture(scope="session")
def build():
    """The command under test."""
    return shlex.split(os.environ.get("UNIFORM_COMMAND", "")) or [UNIFORM]
