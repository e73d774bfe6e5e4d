"""Whom a worker's TLS connections trust: the authorities in its CaFile, or else the system's."""

import ssl
from functools import cached_property
from typing import Any

from OpenSSL import SSL
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address
from twisted.internet.abstract import isIPAddress, isIPv6Address
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from twisted.internet.ssl import (
    Certificate,
    CertificateOptions,
    platformTrust,
    trustRootFromCertificates,
)
from twisted.python.failure import Failure
from zope.interface import implementer

from uniform.grammar.options.base import bad_option


def blocking_context(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except (ssl.SSLError, ValueError):
        raise bad_option("CaFile", "must name a file of PEM certificates") from None
    except OSError as failure:
        raise bad_option("CaFile", f"cannot be read: {failure.strerror}") from None


class Authorities:
    """For Twisted's connections, which share one context: loading the system's takes 12 ms."""

    def __init__(self, ca_file: str) -> None:
        self._root = _authorities_in(ca_file) if ca_file else platformTrust()

    @cached_property
    def context(self) -> SSL.Context:
        context: SSL.Context = CertificateOptions(trustRoot=self._root).getContext()
        return context


def _authorities_in(ca_file: str) -> Any:
    blocking_context(ca_file)
    with open(ca_file, encoding="latin-1") as file:  # noqa: PTH123
        blocks = file.read().split(ssl.PEM_HEADER)[1:]
    certificates = [Certificate.loadPEM((ssl.PEM_HEADER + each).encode()) for each in blocks]
    return trustRootFromCertificates(certificates)


@implementer(IOpenSSLClientConnectionCreator)
class TlsClient:
    """In place of Twisted's optionsForClientTLS, which refuses any name that IDNA 2008 does."""

    def __init__(self, authorities: Authorities, host: str) -> None:
        self._authorities, self._host = authorities, host.removesuffix(".")
        self._is_address = isIPAddress(host) or isIPv6Address(host)

    def clientConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        verify = verify_certificate_ip_address if self._is_address else verify_certificate_hostname

        def is_trusted(_: object, certificate: Any, error: int, depth: int, ok: int) -> bool:
            try:
                if ok and depth == 0:
                    verify(certificate.to_cryptography(), self._host)
            except (VerificationError, CertificateError, ValueError):
                cause = f"certificate verify failed: it is not for {self._host}"
                tlsProtocol.failVerification(Failure(ConnectionError(cause)))
                return False
            return bool(ok)

        connection = SSL.Connection(self._authorities.context)
        connection.set_verify(SSL.VERIFY_PEER, is_trusted)
        if not self._is_address:
            connection.set_tlsext_host_name(self._host.encode())
        return connection
