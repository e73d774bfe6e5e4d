from functools import partial

import pytest

from tests.definitions.service import Service


@pytest.fixture
def start(tmp_path):
    return partial(Service, tmp_path)


@pytest.fixture(params=[Service.restarted, Service.reloaded], ids=["restart", "reload"])
def again(request):
    """Applies a service's playbook once more, perhaps edited, and gives the service."""
    return request.param
