import gc
import os
import resource
import signal
import subprocess
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.certificates import Authority
from tests.support.forks import ForkingPopen
from tests.support.local import Local
from tests.support.process import SERVERS, UNIFORM, Server, eventually, free_port, is_listening
from tests.support.programs import program

pytest_plugins = ["tests.sqs.clients"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests start Uniform hundreds of times. Each would compile and import all of it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
subprocess.Popen = ForkingPopen

# As in a server. By default, a tenth of the time goes on searching the modules for garbage.
gc.set_threshold(50_000)

# Some tests hold over ten thousand sockets, here and in the programs that they start.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, min(16_000, _hard)), _hard))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The sqs fixture compares a test's runs in two protocols, so one xdist worker gets both."""
    for item in items:
        if "sqs" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.originalname))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def db():
    """An in-process database with one empty table, t."""
    local = Local()
    local.run("CREATE TABLE t")
    return local


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    assert server.stop() == 0


@pytest.fixture
def server(shared_server):
    """For tests that keep to tables of their own."""
    yield shared_server
    shared_server.drop_workers()
    shared_server.close_clients()


@pytest.fixture
def own_server(tmp_path):
    """For tests that change the server itself."""
    server = Server(tmp_path)
    yield server
    assert server.stop() == 0


@pytest.fixture
def launch(tmp_path):
    """Starts a server from a playbook, to which the usual servers are added, and with flags."""
    started = []

    def launch(playbook="", *flags, command=(UNIFORM,), **how):
        started.append(Server(tmp_path, SERVERS + playbook, (*command, *map(str, flags)), **how))
        return started[-1]

    yield launch
    for server in started:
        server.kill()


@pytest.fixture(scope="session")
def real_port(tmp_path_factory):
    """That of a real redis-server."""
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    folder = tmp_path_factory.mktemp("redis")
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        eventually(lambda: is_listening(port))
        yield port
        process.kill()


@pytest.fixture
def keep():
    """Closes whatever it is given, after the test."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def table(server):
    return server.table(Size=1_000_000)
