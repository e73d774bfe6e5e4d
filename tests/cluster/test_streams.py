"""Streams and lists that commands made, on a new leader."""

from tests.redis_commands.raw import Raw
from tests.redis_commands.test_streams import check_in_use, in_use


def test_groups_pending_entries_and_moves_carry_over(new_cluster, keep):
    cluster = new_cluster("").start(2)
    (old := cluster.leader()).run("ALTER SERVER r ({AutoCreate: true})")
    in_use(raw := keep(Raw(old.resp_port)))
    raw.pipeline(("RPUSH", "a", " {} ", "x"), ("LMOVE", "a", "b", "LEFT", "RIGHT"))
    standby = keep(Raw(cluster.standbys()[0].resp_port))
    for command in (
        "LPOP a",
        "BLPOP a 1",
        "DEL a",
        "KEYS *",
        "XLEN s",
        "XACK s a 2",
        "XINFO GROUPS s",
    ):
        assert standby(*command.split()).startswith("-READONLY"), command
    check_in_use(raw := keep(Raw(cluster.fail_over().resp_port)))
    assert raw.pipeline(("LPOP", "a", 9), ("LPOP", "b", 9)) == [[b"x"], [b" {} "]]
