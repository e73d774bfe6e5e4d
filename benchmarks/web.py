"""Web requests on their way through Uniform, beside nginx and php-fpm."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from benchmarks import payloads, servers
from benchmarks.loads import ROW, Sample, sql, wrk_ms
from benchmarks.release import beside_the_release
from benchmarks.report import heading, medians, print_savings, rate_cells, row
from benchmarks.servers import LOAD_CORE, SERVER_CORE, Running, pinned, program
from tests.support import services

_PLAYBOOKS = Path(__file__).parents[1] / "playbooks"
_CONNECTIONS = 32
_BODIES = {"36 bytes": ROW, "10 KB": payloads.nested(10_000)}
# Unlike the tests' nginx, this one never closes a connection that could be used again.
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{ worker_connections 2048; }}
http {{
    access_log off; client_max_body_size 0; client_body_buffer_size 1m;
    keepalive_requests 1000000000;
    client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .;
    scgi_temp_path .; uwsgi_temp_path .;
    upstream backend {{ server 127.0.0.1:{backend}; keepalive 64; keepalive_requests 1000000000; }}
    server {{
        listen 127.0.0.1:{port} backlog=1024;
        location / {{ {location} }}
    }}
}}
"""
_PROXY = 'proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";'
_FASTCGI = "include /etc/nginx/fastcgi.conf; fastcgi_pass backend; fastcgi_keep_conn on;"


@contextmanager
def nginx(core: int, location: str, backend: int = 1) -> Iterator[Running]:
    port = servers.free_port()
    with TemporaryDirectory() as folder:
        settings = _NGINX.format(backend=backend, port=port, location=location)
        Path(folder, "nginx.conf").write_text(settings)
        command = (program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr")
        with servers.started(port, *command, core=core) as process:
            yield Running(process, http_port=port)


def _ask(port: int, path: str, connections: int, body: str = "") -> tuple[int, Sample]:
    """How many requests were answered in two seconds. With a body they are POSTs."""
    with NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(f"wrk.method = 'POST'; wrk.body = [==[{body}]==]" if body else "")
        script.flush()
        options = ("-t1", f"-c{connections}", "-d2s", "--latency", "-s", script.name)
        command = pinned(LOAD_CORE, program("wrk"), *options, f"http://127.0.0.1:{port}{path}")
        output = subprocess.check_output(command, text=True)
    if "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(f"wrk says: {output}")
    rate = float(re.findall(r"Requests/sec: +([\d.]+)", output)[0])
    count = int(re.findall(r"(\d+) requests in", output)[0])
    return count, Sample(rate, p99_ms=wrk_ms(output, 99), median_ms=wrk_ms(output, 50))


def _post(server: Running, port: int, body: str) -> tuple[int, Sample]:
    before = server.cpu_seconds()
    count, sample = _ask(port, "/", _CONNECTIONS, body)
    sample.cpu_microseconds = (server.cpu_seconds() - before) / count * 1e6
    return count, sample


def _through_proxy(server: Running) -> dict[str, Sample]:
    return {name: _post(server, server.http_port, body)[1] for name, body in _BODIES.items()}


def proxy() -> None:
    """Only the backend can answer with a 2xx, so each request that counts has been there."""
    columns = ("Uniform", "nginx", "Ratio", "Target")
    heading(f"Server CPU µs to proxy a POST, {_CONNECTIONS} connections", *columns)
    with ExitStack() as stack:
        start = stack.enter_context
        backend = start(nginx(LOAD_CORE, "return 200 hello;")).http_port
        ours, theirs = start(servers.uniform()), start(nginx(SERVER_CORE, _PROXY, backend))
        worker = {"Table": "q", "ReplyTable": "replies", "Url": f"http://127.0.0.1:{backend}"}
        worker |= {"FrequencyMs": 0, "Burst": _CONNECTIONS, "Concurrency": _CONNECTIONS}
        sql(
            ours,
            "CREATE TABLE replies ({LongPollMaxClients: 1000})",
            "CREATE PROC FRONTEND_IO_MIX answer ({Src: 'q', Dest: 'replies'})",
            f"START WORKER PUSH_TO_HTTP w ({json.dumps(worker)})",
        )
        found = medians(partial(_through_proxy, ours), partial(_through_proxy, theirs))
    print_savings(*found, {"36 bytes": 0.1})


def _through_fastcgi(server: Running, port: int) -> dict[str, Sample]:
    samples = {}
    for name, body in _BODIES.items():
        count, samples[name] = _post(server, port, body)
        # Those in flight when wrk stops are stored but not counted.
        if not 0 <= int(str(sql(server, "LLEN q"))) - count <= _CONNECTIONS:
            raise RuntimeError("the table does not hold every request")
        sql(server, "TRUNCATE q")
    return samples


def fastcgi() -> None:
    heading("Server CPU µs to queue a FastCGI POST", "Uniform", "The release", "Ratio")
    with ExitStack() as stack:
        runs = []
        for server in stack.enter_context(beside_the_release()):
            port = servers.free_port()
            sql(server, f"CREATE SERVER FASTCGI f ({{Bind: '127.0.0.1:{port}', Table: 'q'}})")
            front = stack.enter_context(nginx(LOAD_CORE, _FASTCGI, port))
            runs.append(partial(_through_fastcgi, server, front.http_port))
        print_savings(*medians(*runs))


def _browse(port: int) -> dict[str, Sample]:
    return {
        "5 bytes, 1 client": _ask(port, "/small.php", 1)[1],
        "5 bytes, 16 clients": _ask(port, "/small.php", 16)[1],
        "50 KB, 16 clients": _ask(port, "/large.php", 16)[1],
    }


def php() -> None:
    rates = ("Through queues per second", "Straight per second", "Ratio")
    heading("A PHP page", *rates, "Target", "Median ms", "Added ms")
    with ExitStack() as stack:
        start, pin = stack.enter_context, pinned(SERVER_CORE)
        site, *folders = (Path(start(TemporaryDirectory())) for _ in range(4))
        (site / "small.php").write_text("<?php echo 'hello';")
        (site / "large.php").write_text("<?php echo str_repeat('hello', 10000);")
        fpm = start(services.php_fpm(folders[0], pin))
        fastcgi, mysql, ready = (servers.free_port() for _ in range(3))
        changes = {"9100": fastcgi, "6400": mysql, "9000": fpm, "/var/www/html": site}
        for name, port in (("php-collector", mysql), ("php-puller", ready)):
            text = (_PLAYBOOKS / f"{name}.uniform").read_text()
            text = re.sub("|".join(changes), lambda found: str(changes[found[0]]), text)
            text += f"CREATE SERVER REDIS r ({{Bind: '127.0.0.1:{ready}'}})" * (port == ready)
            start(servers.playing(text, port))
        location = services.php_location(site)
        queued = start(services.nginx(folders[1], fastcgi, location, pin))
        straight = start(services.nginx(folders[2], fpm, location, pin))
        ours, theirs = medians(partial(_browse, queued), partial(_browse, straight))
    for work, sample in ours.items():
        peer = theirs[work]
        row(
            work,
            *rate_cells(sample, peer),
            "0.2x" if work == "5 bytes, 16 clients" else "",
            f"{sample.median_ms:.2f} / {peer.median_ms:.2f}",
            f"{sample.median_ms - peer.median_ms:.2f}",
        )
