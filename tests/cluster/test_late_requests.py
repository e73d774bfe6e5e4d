"""A member that was paused or cut off may carry out a request long after it was sent to another."""

from uniform.actors.cluster.etcd import Etcd, EtcdSettings, last_written_at
from uniform.actors.cluster.layout import Keys, snapshot_name
from uniform.actors.cluster.snapshots import SnapshotStore

EPOCH = 7


class RecordingEtcd(Etcd):
    def __init__(self, url):
        super().__init__(EtcdSettings([url]))
        self.requests = []

    def txn(self, *request):
        self.requests.append(request)
        return super().txn(*request)


def test_no_late_request_harms_a_later_snapshot_of_the_same_leader(new_cluster, keep):
    def snapshot(first_entry):
        name = snapshot_name(EPOCH, first_entry)
        store.adopt(store.write(name, [b"opening", b"frame"], first_entry)[0])
        return name

    cluster = new_cluster()
    etcd, keys = keep(RecordingEtcd(cluster.etcd.url)), Keys(cluster.name)
    store = SnapshotStore(etcd, keys, last_written_at(keys.owner, 0), lambda _: True)
    store.write(snapshot_name(EPOCH - 1, 1), [b"opening", b"never adopted"], 1)
    store.tidy(EPOCH)
    assert cluster.stored() == {}
    snapshot(2)
    late, name = etcd.requests[:], snapshot(3)
    expected = cluster.stored()
    assert sorted(expected) == ["manifest", f"snapshots/{name}/0000000000"]
    for request in late:
        etcd.txn(*request)
        assert expected.items() <= cluster.stored().items()
