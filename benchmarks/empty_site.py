"""The peer for HTTP intake: a twisted.web resource that does nothing, and logs nothing."""

import sys

from twisted.internet import reactor
from twisted.web.resource import Resource
from twisted.web.server import Site


class Empty(Resource):
    isLeaf = True

    def render(self, request: object) -> bytes:
        return b""


class QuietSite(Site):
    def log(self, request: object) -> None:
        pass


reactor.listenTCP(int(sys.argv[1]), QuietSite(Empty()), interface="127.0.0.1")
reactor.run()
