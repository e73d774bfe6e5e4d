"""Replaces what a server makes up, so that two servers' replies can be compared.

Ids, receipts, handles and sequence numbers are numbered as they first appear, so each must come
back in the same places on both. All but handles keep their lengths, and so their framing.
"""

import html
import json
import re
import time
from collections import defaultdict
from datetime import datetime
from hashlib import md5
from itertools import count

UUID = rb"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
SEQUENCE_NUMBER = re.compile(rb'(SequenceNumber(?:\\?":\\?"|>|</Name><Value>))(\d+)')
# A test's own UUIDs start with this, and are compared as they are.
OWN = "00000000-"

ID_ALIAS = re.compile(rb"(?<!r-)ffffffff-ffff-4fff-bfff-\d{12}")
RECEIPT_ALIAS = re.compile(rb"r-ffffffff-ffff-4fff-bfff-\d{12}")
HANDLE_ALIAS = re.compile(rb"handle-\d{8}")

_ALIAS = re.compile(b"|".join(p.pattern for p in (RECEIPT_ALIAS, ID_ALIAS, HANDLE_ALIAS)))
_ID = re.compile(rb"(r-)[0-9a-f]{8}-[0-9a-f-]{27}|" + UUID)
_HANDLE = re.compile(rb'(ReceiptHandle(?:":"|>))([^"<]+)(?="|</ReceiptHandle)')
_TIME = re.compile(rb"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")
_EPOCH_MS = re.compile(rb'(Timestamp(?:":"|</Name><Value>))(\d{13})')
_STAMPED = re.compile(rb'"u_id":"(?!%b)(%b)","u_created_at":"([^"]+)"' % (OWN.encode(), UUID))
# The release also counted the rows that equal the bound of a < or a >.
_RANGE_ESTIMATE = re.compile(rb'("Access":"index range","Index":"\w+","Candidates":)\d+')
_PORT = re.compile(rb'(?<=_PORT":")\d{5}')
_JSON_DIGEST = re.compile(rb'"MD5OfBody":"(\w+)","Body":("(?:[^"\\]|\\.)*+")')
_XML_DIGEST = re.compile(rb"<MD5OfBody>(\w+)</MD5OfBody><Body>([^<]*)<")


class Aliases:
    def __init__(self, kept=frozenset()):
        """What is in `kept`, and any time before now, must be the same on both servers."""
        self.seconds_ahead = 0
        self._kept, self._since = kept, time.time() - 0.002
        self._alias_of, self._real, self._created = {}, {}, {}
        self._numbers = defaultdict(count)

    def hide(self, reply, table):
        """`table` tells apart the sequence numbers of two tables, which may be equal by chance."""
        for row_id, created in _STAMPED.findall(reply):
            if self._created.setdefault(row_id, created) != created:
                raise ValueError(f"u_created_at was {self._created[row_id]}, and is {created}")
        reply = _JSON_DIGEST.sub(lambda found: _checked_digest(found, json.loads), reply)
        reply = _XML_DIGEST.sub(lambda found: _checked_digest(found, html.unescape), reply)
        reply = _HANDLE.sub(lambda m: m[1] + self._alias(m[2], b"handle-%08d"), reply)
        reply = SEQUENCE_NUMBER.sub(
            lambda m: m[1] + self._alias(m[2], b"%%0%dd" % len(m[2]), table), reply
        )
        reply = _ID.sub(self._hide_id, reply)
        reply = _TIME.sub(self._hide_time, reply)
        reply = _EPOCH_MS.sub(lambda m: m[1] if self._is_new(int(m[2]) / 1000) else m[0], reply)
        reply = _RANGE_ESTIMATE.sub(rb"\1#", reply)
        return _PORT.sub(b"#####", reply)

    def reveal(self, request):
        """The request with this server's own values in place of their aliases."""
        if isinstance(request, bytes):
            return _ALIAS.sub(lambda found: self._real[found[0]], request)
        if isinstance(request, str):
            return self.reveal(request.encode()).decode()
        if isinstance(request, dict):
            return {key: self.reveal(value) for key, value in request.items()}
        return list(map(self.reveal, request)) if isinstance(request, list) else request

    def _alias(self, real, form, table=None):
        if real in self._kept:
            return real
        if (real, table) not in self._alias_of:
            self._alias_of[real, table] = alias = form % next(self._numbers[form])
            self._real[alias] = real
        return self._alias_of[real, table]

    def _hide_id(self, found):
        if found[0].startswith(OWN.encode()):
            return found[0]
        return self._alias(found[0], (found[1] or b"") + b"ffffffff-ffff-4fff-bfff-%012d")

    def _hide_time(self, found):
        is_new = self._is_new(datetime.fromisoformat(found[0].decode()).timestamp())
        return b"####-##-##T##:##:##.###Z" if is_new else found[0]

    def _is_new(self, seconds):
        return self._since <= seconds <= time.time() + self.seconds_ahead + 1


def _checked_digest(found, unescape):
    """A body may have an id in it, so its digest is checked and not compared."""
    if md5(unescape(found[2].decode()).encode()).hexdigest().encode() != found[1]:
        raise ValueError("MD5OfBody is not the digest of Body")
    return found[0].replace(found[1], b"checked", 1)
