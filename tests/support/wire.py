"""Raw requests, for what no well-behaved client would send."""

import struct


def resp(*words):
    encoded = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in encoded)


def expect(connection, reply):
    assert read_exactly(connection, len(reply)) == reply


def read_exactly(connection, size):
    data = b""
    while len(data) < size and (more := connection.recv(size - len(data))):
        data += more
    return data


def packet(payload, sequence=0):
    return struct.pack("<I", len(payload) | sequence << 24) + payload


def read_packet(connection):
    [header] = struct.unpack("<I", read_exactly(connection, 4))
    return read_exactly(connection, header & 0xFFFFFF)


def login(plugin=b"mysql_native_password", proof=b"", library=b"test"):
    capabilities = 1 << 9 | 1 << 15 | 1 << 19 | 1 << 20
    attributes = b"\x0c_client_name%c%b" % (len(library), library)
    rest = b"me\0%c%b%b\0%c%b" % (len(proof), proof, plugin, len(attributes), attributes)
    return struct.pack("<I28x", capabilities) + rest


def logged_in(server, **details):
    connection = server.socket(server.mysql_port)
    read_packet(connection)
    connection.sendall(packet(login(**details), 1))
    assert read_packet(connection)[0] == 0
    return connection
