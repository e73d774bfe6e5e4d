"""Strict local stand-ins for web services, and a gate that can spoil the way to any server."""

import json
import re
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from time import monotonic
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote


class WebService:
    """Records each request, and answers it with `answer`: a status, a body and any headers."""

    def __init__(self, tls=None):
        self.requests, self.accepted = [], []
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def __getattr__(self, name):
                return self.serve if name.startswith("do_") else super().__getattribute__(name)

            def serve(self):
                request = SimpleNamespace(
                    method=self.command,
                    target=self.requestline.split()[1],
                    headers=self.headers,
                    body=self.rfile.read(int(self.headers["Content-Length"] or 0)),
                    client=self.client_address,
                    time=monotonic(),
                )
                service.requests.append(request)
                status, body, *headers = service.answer(request)
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response_only(status)
                for header in [*headers, ("Content-Length", len(data))]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(data)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"
        Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        if b"poison" in request.body:
            return 400, b""
        self.accepted.append(request.body)
        return 200, b""

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Slack(WebService):
    TOKEN, CHANNEL = "xoxb-dummy-token", "C024BE91L"

    def __init__(self):
        super().__init__()
        self.uploads, self.per_second, self._posted = {}, None, []

    def answer(self, request):
        if request.target.startswith("/upload/"):
            upload = self.uploads[request.target.removeprefix("/upload/")]
            upload["data"] = request.body
            return 200 if len(request.body) == int(upload["length"]) else 400, b""
        if request.headers["Authorization"] != f"Bearer {self.TOKEN}":
            return _not_ok("invalid_auth")
        kind = request.headers["Content-Type"]
        is_form = kind == "application/x-www-form-urlencoded"
        if not (is_form or kind == "application/json; charset=utf-8"):
            return _not_ok("invalid_post_type")
        arguments = dict(parse_qsl(request.body.decode())) if is_form else json.loads(request.body)
        match request.target.rpartition("/")[2]:
            case "chat.postMessage":
                return self._post(arguments)
            case "files.getUploadURLExternal" if is_form and {"filename", "length"} <= {*arguments}:
                self.uploads[name := f"F{len(self.uploads)}"] = arguments
                return 200, {"ok": True, "upload_url": f"{self.url}/upload/{name}", "file_id": name}
            case "files.completeUploadExternal" if arguments["channel_id"] == self.CHANNEL:
                [file] = arguments["files"]
                self.accepted.append(self.uploads[file["id"]] | arguments)
                return 200, {"ok": True}
        return _not_ok("invalid_arguments")

    def _post(self, message):
        if self.per_second and sum(monotonic() - at < 1 for at in self._posted) >= self.per_second:
            return 429, {"ok": False, "error": "ratelimited"}, ("Retry-After", 1)
        if message["channel"] != self.CHANNEL:
            return _not_ok("channel_not_found")
        if not message["text"]:
            return _not_ok("no_text")
        self._posted.append(monotonic())
        self.accepted.append(message["text"][:40_000])
        return 200, {"ok": True}


def _not_ok(error):
    return 200, {"ok": False, "error": error}


class PagerDuty(WebService):
    KEY = "0123456789abcdef0123456789abcdef"

    def answer(self, request):
        event = json.loads(request.body)
        payload = event["payload"]
        rules = {
            "routing_key": event["routing_key"] == self.KEY,
            "event_action": event["event_action"] == "trigger",
            "summary": 0 < len(payload["summary"]) <= 1024,
            "source": bool(payload["source"]),
            "severity": payload["severity"] in ("critical", "error", "warning", "info"),
            "dedup_key": 0 < len(event["dedup_key"]) <= 255,
            "links": all(link["href"] for link in event.get("links", ())),
            "size": len(request.body) <= 512 * 1024,
        }
        if errors := [f"'{name}' is invalid" for name, holds in rules.items() if not holds]:
            return 400, {"status": "invalid event", "errors": errors}
        self.accepted.append(event)
        return 202, {"status": "success", "dedup_key": event["dedup_key"]}


class Search(WebService):
    """For faults that a real OpenSearch cannot be made to have. Its field n is a number."""

    def __init__(self):
        super().__init__()
        self.documents, self.busy_for = {}, set()

    def answer(self, request):
        if put := re.fullmatch(r"/[^/]+/_doc/([^/?]+)", request.target):
            outcome = self._index(unquote(put[1]), json.loads(request.body))
            return outcome["status"], outcome
        assert request.target.endswith("/_bulk")
        assert request.body.endswith(b"\n")
        lines = map(json.loads, request.body.split(b"\n")[:-1])
        items = [{"index": self._index(act["index"]["_id"], row)} for act, row in zip(lines, lines)]
        return 200, {"items": items}

    def _index(self, name, document):
        if name in self.busy_for:
            self.busy_for.remove(name)
            return {"status": 429, "error": {"type": "rejected_execution_exception", "reason": ""}}
        if not isinstance(document["n"], int):
            return {"status": 400, "error": {"type": "mapper_parsing_exception", "reason": "n"}}
        self.documents[name] = document
        return {"status": 201}


class Gate:
    """Passes connections on to a port. `mode` can also be "down", "hanging", or the bytes with
    which to answer. With `budget`, a connection is cut after that many more bytes."""

    def __init__(self, target):
        self.mode, self.budget, self.visits, self.cuts = "open", None, 0, 0
        self._target, self._sockets = target, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with suppress(OSError, IndexError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self._sockets.append(client)
                self.visits += 1
                with suppress(OSError):
                    self._admit(client, self.mode)

    def _admit(self, client, mode):
        if mode == "open":
            self._sockets.append(server := socket.create_connection(("127.0.0.1", self._target)))
            for ends in ((client, server), (server, client)):
                Thread(target=self._pass, args=ends, daemon=True).start()
        elif mode == "down":
            client.close()
        elif mode != "hanging":
            if mode.startswith((b"HTTP", b"\1")):
                client.recv(65536)
            client.sendall(mode)

    def _pass(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if (budget := self.budget) is not None:
                    self.budget = budget - len(data)
                    if len(data) > budget:
                        self.budget, self.cuts = None, self.cuts + 1
                        sink.sendall(data[:budget])
                        self.cut()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
