"""Clients that give each reply as the bytes that came. A request is made of plain values."""

import json
import re
import socket
import struct
from urllib.parse import urlencode

from tests.support.wire import login, packet, resp


class Wire:
    """`protocol` names the server that it dials."""

    def __init__(self, server):
        self.socket = server.socket(server.port_of(self.protocol))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = server.keep(self.socket.makefile("rb"))

    def table_in(self, request):
        return str(request[1]) if len(request) > 1 else ""

    def take(self, size=None):
        """So many bytes, or a line."""
        data = self.file.readline() if size is None else self.file.read(size)
        if len(data) < (1 if size is None else size):
            raise ConnectionError("the server hung up")
        return data


class Resp(Wire):
    """A request is a list of words, or the bytes of an inline command."""

    protocol = "REDIS"

    def encode(self, request):
        return request if isinstance(request, bytes) else resp(*request)

    def read(self, request):
        reply = self._value()
        # The release answers 0 to a push that leaves no row ready, which Redis never does.
        if reply == b":0\r\n" and request[0] in ("RPUSH", "LPUSH"):
            return b":1\r\n"
        return reply

    def _value(self):
        line = self.take()
        if line[:1] not in b"$=*%~" or (size := int(line[1:])) < 0:
            return line
        if line[:1] in b"$=":
            return line + self.take(size + 2)
        return line + b"".join(self._value() for _ in range(size * (2 if line[:1] == b"%" else 1)))


class Resp3(Resp):
    def __init__(self, server):
        super().__init__(server)
        self.socket.sendall(resp("HELLO", 3))
        assert self._value().startswith(b"%")


class Mysql(Wire):
    """A request is ["query", text], ["prepare", text] or ["execute", number, *values]."""

    protocol = "MYSQL"

    def __init__(self, server):
        super().__init__(server)
        self._packet()
        self.socket.sendall(packet(login(), 1))
        assert self._packet()[4] == 0

    def encode(self, request):
        verb, subject, *values = request
        if verb != "execute":
            return packet({"query": b"\x03", "prepare": b"\x16"}[verb] + subject.encode())
        payload = struct.pack("<BIBI", 0x17, subject, 0, 1)
        if values:
            nulls = sum(1 << at for at, value in enumerate(values) if value is None)
            types, cells = zip(*map(_parameter, values))
            payload += nulls.to_bytes((len(values) + 7) // 8, "little") + b"\1"
            payload += struct.pack(f"<{len(types)}H", *types) + b"".join(cells)
        return packet(payload)

    def read(self, request):
        first = self._packet()
        if first[4] == 0xFF:
            return first
        if request[0] == "prepare":
            lists = sum(map(bool, struct.unpack_from("<HH", first, 9)))
        else:
            lists = 2 if first[4] else 0
        return first + b"".join(self._list() for _ in range(lists))

    def _packet(self):
        header = self.take(4)
        return header + self.take(int.from_bytes(header[:3], "little"))

    def _list(self):
        packets = [self._packet()]
        while packets[-1][4] != 0xFF and not (packets[-1][4] == 0xFE and len(packets[-1]) < 13):
            packets.append(self._packet())
        return b"".join(packets)


def _parameter(value):
    if value is None:
        return 6, b""
    if isinstance(value, int):
        return 8, struct.pack("<q", value)
    if isinstance(value, float):
        return 5, struct.pack("<d", value)
    kind, data = (252, value) if isinstance(value, bytes) else (253, value.encode())
    size = bytes([len(data)]) if len(data) < 251 else b"\xfd" + len(data).to_bytes(3, "little")
    return kind, size + data


class Http(Wire):
    """A request is [method, target, headers, body]. A body that is a list goes in chunks."""

    protocol = "HTTP"

    def encode(self, request):
        method, target, headers, body = request
        framing = ("Content-Length", len(body))
        if isinstance(body, list):
            framing = ("Transfer-Encoding", "chunked")
            body = b"".join(b"%x\r\n%b\r\n" % (len(c), c) for c in [*filter(None, body), b""])
        lines = "".join(f"{k}: {v}\r\n" for k, v in [("Host", "localhost"), *headers, framing])
        return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode("latin-1") + body

    def read(self, request):
        head = b"".join(iter(self.take, b"\r\n"))
        body = b""
        if request[0] != "HEAD":
            body = self.take(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        return re.sub(rb"(?im)^(date:)[^\r]*", rb"\1", head) + b"\r\n" + body


class FastCgi(Wire):
    """A request is as for HTTP."""

    protocol = "FASTCGI"

    def encode(self, request):
        method, target, headers, body = request
        pieces = body if isinstance(body, list) else [body]
        variables = [
            ("REQUEST_METHOD", method),
            ("REQUEST_URI", target),
            *(("HTTP_" + name.upper().replace("-", "_"), value) for name, value in headers),
        ]
        pairs = "".join(f"{len(k):c}{len(v):c}{k}{v}" for k, v in variables).encode("latin-1")
        records = [(1, struct.pack(">HB5x", 1, 1)), (4, pairs), (4, b"")]
        records += [(5, piece) for piece in [*filter(None, pieces), b""]]
        return b"".join(struct.pack(">BBHH2x", 1, k, 1, len(data)) + data for k, data in records)

    def read(self, request):
        records, kind = b"", 0
        while kind != 3:
            header = self.take(8)
            kind, size, padding = struct.unpack(">xB2xHBx", header)
            records += header + self.take(size + padding)
        return records


class SqsJson(Http):
    """A request is [action, parameters], with the parameters as the JSON protocol has them."""

    protocol = "SQS"

    def encode(self, request):
        return super().encode(["POST", "/", *self._headers_and_body(*request)])

    def table_in(self, request):
        return request[1].get("QueueUrl", "").rpartition("/")[2]

    def _headers_and_body(self, action, parameters):
        headers = [
            ("X-Amz-Target", f"AmazonSQS.{action}"),
            ("Content-Type", "application/x-amz-json-1.0"),
        ]
        return headers, json.dumps(parameters).encode()

    def read(self, request):
        # A receipt handle may have any length.
        return re.sub(rb"(?im)^(content-length:)[^\r]*", rb"\1", super().read(request))


class SqsQuery(SqsJson):
    def _headers_and_body(self, action, parameters):
        form = urlencode([("Action", action), *_flattened(action, parameters)])
        return [("Content-Type", "application/x-www-form-urlencoded")], form.encode()


def _flattened(action, parameters, prefix=""):
    for name, value in parameters.items():
        if not isinstance(value, (list, dict)):
            yield prefix + name, value
            continue
        name = f"{action}RequestEntry" if name == "Entries" else name.removesuffix("s")
        if isinstance(value, dict):
            value = [{"Name": key, "Value": each} for key, each in value.items()]
        for number, member in enumerate(value, 1):
            path = f"{prefix}{name}.{number}"
            if not isinstance(member, dict):
                yield path, member
            elif isinstance(member.get("Value"), dict):
                yield f"{path}.Name", member["Name"]
                yield from _flattened(action, member["Value"], f"{path}.Value.")
            else:
                yield from _flattened(action, member, f"{path}.")
