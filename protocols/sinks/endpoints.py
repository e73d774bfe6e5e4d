"""Twisted endpoints for any host that the system's resolver takes."""

from typing import Any

from twisted.internet.abstract import isIPAddress
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.internet.protocol import Factory, Protocol


def tcp_endpoint(reactor: Any, host: str, port: int) -> IStreamClientEndpoint:
    """`host` has been through `split_host`, and so is ASCII."""
    if isIPAddress(host):
        # An IP address needs no lookup, which would cost a trip to a thread.
        return TCP4ClientEndpoint(reactor, host, port)
    endpoint = HostnameEndpoint(reactor, host, port)
    # Twisted refuses names that IDNA 2008 does, such as order_api and my--bucket. DNS takes them.
    endpoint._badHostname = False
    return endpoint


def connect(endpoint: IStreamClientEndpoint, protocol: Protocol) -> Deferred[Any]:
    """Twisted's connectProtocol would log each connection."""
    factory = Factory.forProtocol(lambda: protocol)
    factory.noisy = False
    return endpoint.connect(factory)
