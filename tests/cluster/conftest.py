from contextlib import closing

import pytest

from tests.cluster.local import Cluster, EtcdServer


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with closing(EtcdServer(tmp_path_factory.mktemp("etcd"))) as server:
        yield server


@pytest.fixture
def new_cluster(request, tmp_path, keep):
    """Gives one that has no nodes yet."""

    def new_cluster(*arguments, etcd=None, **how):
        return keep(Cluster(etcd or request.getfixturevalue("etcd"), tmp_path, *arguments, **how))

    return new_cluster
