"""TLS and a login for etcd, and the flags that give them."""

import os
import subprocess
from types import SimpleNamespace

import pytest
import trustme

from tests.cluster.local import EtcdServer
from tests.journal.test_restarts import run_once
from tests.support.process import eventually, free_port
from tests.support.programs import program


def test_a_node_uses_tls_a_client_certificate_and_a_login(new_cluster, tmp_path, keep):
    def etcdctl(*words):
        tls = ["--cacert", ca, "--cert", pem, "--key", pem, "--command-timeout=60s"]
        command = [program("etcdctl"), "--endpoints", etcd.url, "--dial-timeout=60s", *tls, *words]
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"ETCDCTL_API": "3"}
        )

    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "own.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    flags = ["--cert-file", pem, "--key-file", pem, "--client-cert-auth", "--trusted-ca-file", ca]
    etcd = keep(EtcdServer(tmp_path, *flags, "--bcrypt-cost", 4, scheme="https"))
    for line in (
        *("user add root:pw-root", "user add uniform:pw-etcd", "role add queue"),
        *(
            "role grant-permission queue --prefix readwrite uniform/",
            "user grant-role uniform queue",
        ),
        "auth enable",
    ):
        etcdctl(*line.split())
    (tmp_path / "password").write_text("pw-etcd\r\n")
    access = ["--etcd-cert", pem, "--etcd-user", "uniform"]
    cluster = new_cluster(
        "CREATE TABLE t", *access, etcd=etcd, env=os.environ | {"UNIFORM_ETCD_PASSWORD": "pw-wrong"}
    )
    untrusting, mistaken = cluster.add(), cluster.add(None, f"--etcd-ca-file={ca}")
    node = cluster.add(None, f"--etcd-ca-file={ca}", f"--etcd-password-file={tmp_path}/password")
    cluster.leader([node]).push("t", {"n": 1})
    eventually(lambda: node.figure("Etcd_used_bytes"))
    # A node seldom complains twice, so these come before etcd gives it another cause.
    eventually(lambda: "certificate verify failed" in untrusting.stderr)
    eventually(lambda: "authentication failed" in mistaken.stderr)
    # etcd forgets its tokens, so the node must log in again.
    etcd.close()
    etcd.start()
    eventually(lambda: node.role == "leader")
    assert cluster.leader([node]).run("SELECT n FROM t") == [{"n": 1}]
    assert not any("pw-" in each.stderr for each in cluster.nodes)


ETCD = ["--etcd", "http://127.0.0.1:1"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--etcd", "127.0.0.1:1"], "must be like http://host:2379"),
        (["--etcd", "http://ann:hunter2@127.0.0.1:1"], "with no login"),
        (["--node", "a"], "--node needs --etcd"),
        ([*ETCD, "--cluster", "a/b"], "letters, digits"),
        ([*ETCD, "--data-dir", "d"], "use uniform seed"),
        ([*ETCD, "--etcd-ca-file", "ca.pem"], "every URL must start with https://"),
        (["--etcd", "https://127.0.0.1:1", "--etcd-cert", "none.pem"], "No such file"),
        ([*ETCD, "--etcd-user", "ann"], "goes with --etcd-password-file"),
        ([*ETCD, "--election-timeout", "5"], "must be from 500"),
        (ETCD, "needs a playbook"),
    ],
)
def test_flags_that_cannot_work_are_refused(tmp_path, flags, cause):
    done = run_once(tmp_path, *flags)
    assert (done.returncode > 0, cause in done.stderr, "hunter2" in done.stderr) == (
        True,
        True,
        False,
    )


def test_a_node_that_has_yet_to_reach_etcd_lets_nobody_in(new_cluster):
    node = new_cluster(
        "CREATE TABLE t", etcd=SimpleNamespace(url=f"http://127.0.0.1:{free_port()}")
    ).add()
    (client := node.socket()).sendall(b"SHUTDOWN\r\n")
    assert client.recv(999).startswith(b"-READONLY this node has yet to read")
    assert '"Role":"joining"' in run_once(node.folder, "shell", "-e", "SHOW NODES").stdout
