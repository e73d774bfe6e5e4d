"""Real outside servers, each on loopback and in a folder of its own. Each gives its port."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from getpass import getuser
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from tests.support.process import eventually, free_port, is_listening
from tests.support.programs import program

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{ worker_connections 2048; }}
http {{
    access_log off; client_max_body_size 0;
    client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .;
    scgi_temp_path .; uwsgi_temp_path .;
    upstream backend {{ server 127.0.0.1:{backend}; keepalive 8; }}
    server {{
        listen 127.0.0.1:{port} backlog=1024;
        location / {{ {location} }}
    }}
}}
"""
PHP_FPM = """
[global]
error_log = {folder}/php-fpm.log
[site]
listen = 127.0.0.1:{port}
pm = static
pm.max_children = 4
"""
MINIO_KEYS = {"AccessKey": "dummy-access", "SecretKey": "dummy-secret"}


@contextmanager
def started(port, *command, seconds=60, **how):
    words = list(map(str, command))
    with TemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log, **how) as process:
        try:
            eventually(lambda: is_listening(port) or process.poll() is not None, seconds)
            assert process.poll() is None, os.pread(log.fileno(), 4000, 0).decode()
            yield port
        finally:
            process.terminate()


def nginx(folder, backend, location, prefix=()):
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(backend=backend, port=port, location=location))
    return started(
        port, *prefix, program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"
    )


def php_location(root):
    """With the parameters that come with nginx."""
    return f"root {root}; include /etc/nginx/fastcgi.conf; fastcgi_pass backend;"


def php_fpm(folder, prefix=(), socket=None):
    """Debian's name for it has the version in it. It may listen on a Unix socket too."""
    port = free_port()
    name = next((path.name for path in Path("/usr/sbin").glob("php-fpm*")), "php-fpm")
    pool = f"[local]\nlisten = {socket}\npm = static\npm.max_children = 1\n" if socket else ""
    settings = PHP_FPM.format(folder=folder, port=port).replace("[site]", f"{pool}[site]")
    (folder / "fpm.conf").write_text(settings)
    options = ("--nodaemonize", "--allow-to-run-as-root", "--fpm-config", folder / "fpm.conf")
    return started(port, *prefix, program(name), *options)


def mariadb(folder, *options):
    """Its root has no password."""
    port = free_port()
    common = ("--no-defaults", f"--datadir={folder}/data", f"--user={getuser()}")
    # A server that starts deletes the temporary tables that it finds, even those of another.
    common += (f"--tmpdir={folder}",)
    setup = (program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal")
    subprocess.run([*setup, "--skip-test-db"], check=True, capture_output=True)
    where = ("--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket")
    quick = ("--skip-name-resolve", "--innodb-flush-log-at-trx-commit=2")
    return started(port, program("mariadbd"), *common, *where, *quick, *options)


def minio(folder):
    port = free_port()
    settings = {
        "MINIO_ROOT_USER": MINIO_KEYS["AccessKey"],
        "MINIO_ROOT_PASSWORD": MINIO_KEYS["SecretKey"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "HOME": str(folder),
    }
    command = (program("minio"), "server", "--address", f"127.0.0.1:{port}", folder / "data")
    return started(port, *command, env=os.environ | settings)


@contextmanager
def opensearch():
    """It refuses to run as root, so its folder is one that anybody can reach."""
    port, launcher = free_port(), Path(program("opensearch"))
    home = launcher.resolve().parents[1]
    (home / "plugins").mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        shutil.copytree(home / "config", f"{folder}/config")
        Path(folder, "config/jvm.options").write_text("-Xms512m\n-Xmx512m\n" + _agent_options(home))
        subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)
        settings = {
            "http.port": port,
            "transport.port": free_port(),
            "network.host": "127.0.0.1",
            "discovery.type": "single-node",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "path.data": f"{folder}/data",
            "path.logs": f"{folder}/logs",
        }
        environment = os.environ | {
            "OPENSEARCH_PATH_CONF": f"{folder}/config",
            "OPENSEARCH_JAVA_HOME": str(launcher.parents[1] / "lib/jvm"),
        }
        command = (home / "bin/opensearch", *(f"-E{k}={v}" for k, v in settings.items()))
        user = "nobody" if os.geteuid() == 0 else None
        with started(port, *command, seconds=150, env=environment, user=user):
            yield port


def _agent_options(home):
    """Its own JVM options, without those that write logs beside the program."""
    lines = (home / "config/jvm.options").read_text().splitlines()
    return "\n".join(line for line in lines if "log" not in line and not line.startswith("-Xm"))
