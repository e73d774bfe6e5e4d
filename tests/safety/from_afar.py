"""Uniform, with every client seeming to be on another machine. None really is."""

from uniform.cli import main
from uniform.protocols.net.server import Server

serve = Server.serve


def serve_as_if_from_afar(server, transport):
    if not server.is_owners_only:
        transport.peer = "203.0.113.7", transport.peer[1]
    serve(server, transport)


Server.serve = serve_as_if_from_afar
main()
