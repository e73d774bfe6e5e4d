"""Whom a worker's TLS connections trust: the authorities in its CaFile, or else the system's."""

import ssl

from twisted.internet.ssl import Certificate, trustRootFromCertificates
from twisted.web.client import BrowserLikePolicyForHTTPS

from uniform.grammar.options.workers import bad_option


def blocking_context(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except (ssl.SSLError, ValueError):
        raise bad_option("CaFile", "must name a file of PEM certificates") from None
    except OSError as failure:
        raise bad_option("CaFile", f"cannot be read: {failure.strerror}") from None


def https_policy(ca_file: str) -> BrowserLikePolicyForHTTPS:
    if not ca_file:
        return BrowserLikePolicyForHTTPS()
    blocking_context(ca_file)
    with open(ca_file, encoding="latin-1") as file:  # noqa: PTH123
        blocks = file.read().split(ssl.PEM_HEADER)[1:]
    certificates = [Certificate.loadPEM((ssl.PEM_HEADER + each).encode()) for each in blocks]
    return BrowserLikePolicyForHTTPS(trustRootFromCertificates(certificates))
