from itertools import count

import pytest

from tests.redis_commands.raw import AUTO_SERVERS
from tests.support.process import Server

_numbers = count()


@pytest.fixture(scope="session")
def shared_auto_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("auto"), AUTO_SERVERS)
    yield server
    assert server.stop() == 0


@pytest.fixture
def auto(shared_auto_server):
    """A server with AutoCreate, for tests that keep to keys of their own."""
    yield shared_auto_server
    shared_auto_server.drop_workers()
    shared_auto_server.close_clients()


@pytest.fixture
def key():
    return f"k{next(_numbers)}x"


@pytest.fixture
def launch_auto(tmp_path):
    started = []

    def launch_auto(playbook="", options='"AutoCreate": true', **how):
        servers = AUTO_SERVERS.replace('"AutoCreate": true', options)
        started.append(Server(tmp_path, playbook + servers, **how))
        return started[-1]

    yield launch_auto
    for server in started:
        server.kill()
