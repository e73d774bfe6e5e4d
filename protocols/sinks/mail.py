"""PUSH_TO_EMAIL: a message for each row, over SMTP."""

import re
import smtplib
import socket
from base64 import b64encode
from contextlib import closing, suppress
from email.header import Header
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate, getaddresses
from functools import partial
from hashlib import sha256

from msgspec.json import format as format_json

from uniform.actors.runtime.threads import Threads
from uniform.actors.shared.secrets import renewed
from uniform.actors.shared.users import is_loopback
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    LeasedRow,
    PermanentError,
    Sink,
    TransientError,
)
from uniform.grammar.formats.templates import Template
from uniform.grammar.options.addresses import split_host
from uniform.grammar.options.base import bad_option
from uniform.grammar.options.worker_classes import EmailOptions
from uniform.grammar.values import Fields
from uniform.protocols.net import sockets
from uniform.protocols.sinks.trust import blocking_context

_is_address = re.compile(r"[A-Za-z0-9.#$&'*+/=?^_`{|}~-]{1,64}@[A-Za-z0-9.-]{1,253}").fullmatch
_is_full_name = re.compile(r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+").fullmatch
_IMPLICIT_TLS_PORT = 465
_LONGEST_SUBJECT = 900
_CRLF = compat32.clone(linesep="\r\n")


class Recipients:
    """The list is the operator's. A field can fill in one address, and never add another."""

    def __init__(self, given: list[str] | str, option: str) -> None:
        self._option = option
        pairs = getaddresses([given] if isinstance(given, str) else given) if given else []
        self._entries = [(Template(name, option), Template(to, option)) for name, to in pairs]
        for _, address in self._entries:
            if not (address.fields or _is_address(address.texts[0])):
                raise bad_option(option, 'must have addresses such as "ops@example.com"')

    def __len__(self) -> int:
        return len(self._entries)

    def filled(self, row: Fields) -> list[tuple[str, str]]:
        pairs = [(_flat(name.render(row)), to.render(row)) for name, to in self._entries]
        if not all(_is_address(address) and "=?" not in address for _, address in pairs):
            raise PermanentError(f"a field in {self._option} does not give one plain address")
        return pairs


class MailSink(Sink):
    def __init__(self, worker: WorkerContext[EmailOptions]) -> None:
        self._options = options = worker.options
        self._worker = worker.name
        self._host, self._port = split_host(options.smtp_host, options.smtp_port, "SmtpHost")
        self._tls = self._automatic_tls() if options.smtp_tls == "auto" else options.smtp_tls
        self._context = blocking_context(options.ca_file)
        self._from = Recipients(options.sender, "From")
        self._to, self._cc = Recipients(options.to, "To"), Recipients(options.cc, "Cc")
        if len(self._from) != 1 or not self._to:
            raise bad_option("To" if len(self._from) == 1 else "From", "needs an address")
        self._subject = Template(options.subject, "Subject")
        self._text = Template(options.text, "Text") if options.text else None
        self._threads = Threads(worker.clock, options.concurrency)

    async def send(self, row: LeasedRow) -> None:
        opened: list[socket.socket] = []
        try:
            await self._threads.call(partial(self._post, row, opened), partial(_hang_up, opened))
        except smtplib.SMTPResponseException as refusal:
            text = refusal.smtp_error
            words = text.decode(errors="replace") if isinstance(text, bytes) else text
            kind = PermanentError if 500 <= refusal.smtp_code < 600 else TransientError
            raise kind(f"the mail server answered {refusal.smtp_code} {words}") from None
        except OSError as failure:
            raise TransientError(f"the connection to the mail server failed: {failure}") from None

    def close(self) -> None:
        self._threads.close()

    def _automatic_tls(self) -> str:
        if self._port == _IMPLICIT_TLS_PORT:
            return "implicit"
        # Anyone on the network between could hide the server's offer of STARTTLS.
        is_local = is_loopback(self._host) or self._host.lower() == "localhost"
        wants_tls = self._options.smtp_pass or self._options.ca_file or not is_local
        return "starttls" if wants_tls else "if offered"

    def _post(self, row: LeasedRow, opened: list[socket.socket]) -> None:
        sender, recipients, message = self._compose(row)
        with closing(self._connect()) as smtp:
            assert smtp.sock
            opened.append(smtp.sock)
            smtp.local_hostname = _own_name(smtp.sock)
            self._secure(smtp)
            opened.append(smtp.sock)
            _expect(smtp.mail(sender), 250)
            # All or none, so that another try never sends anyone a second copy.
            for recipient in recipients:
                _expect(smtp.rcpt(recipient), 250, 251)
            _expect(smtp.data(message), 250)
            with suppress(OSError):
                smtp.putcmd("quit")

    def _connect(self) -> smtplib.SMTP:
        # The worker's own timeout comes first; this one ends a call that cannot be aborted.
        seconds = self._options.timeout_ms / 1000 + 1
        # Given no name for this host, smtplib would ask DNS for one.
        where = self._host, self._port, socket.gethostname()
        if self._tls == "implicit":
            return smtplib.SMTP_SSL(*where, timeout=seconds, context=self._context)
        return smtplib.SMTP(*where, timeout=seconds)

    def _secure(self, smtp: smtplib.SMTP) -> None:
        options = self._options
        smtp.ehlo_or_helo_if_needed()
        if self._tls in ("if offered", "starttls"):
            if smtp.has_extn("starttls"):
                smtp.starttls(context=self._context)
                smtp.ehlo()
            elif self._tls == "starttls":
                cause = "the mail server offers no STARTTLS, so nothing was sent to it"
                advice = "" if options.smtp_pass else '; "SmtpTls": "none" sends in the clear'
                raise PermanentError(cause + advice)
        password = renewed(options.smtp_pass)
        if not (proof := f"\0{options.smtp_user}\0{password}").isascii():
            # smtplib's own login knows only ASCII.
            _expect(smtp.docmd("AUTH", f"PLAIN {b64encode(proof.encode()).decode()}"), 235)
        elif password:
            smtp.login(options.smtp_user, password)

    def _compose(self, row: LeasedRow) -> tuple[str, list[str], bytes]:
        fields = row.fields()
        [sender], to, cc = (each.filled(fields) for each in (self._from, self._to, self._cc))
        text = self._text.render(fields) if self._text else format_json(row.data).decode()
        message = MIMEText(text, "plain", "utf-8")
        for name, pairs in (("From", [sender]), ("To", to), ("Cc", cc)):
            if pairs:
                message[name] = ", ".join(map(_mailbox, pairs))
        message["Subject"] = _header(_flat(self._subject.render(fields))[:_LONGEST_SUBJECT])
        message["Date"] = formatdate(usegmt=True)
        # The same for every delivery of a row, so that mail readers show just one.
        digest = sha256(f"{self._worker} {row.column('u_id')}".encode()).hexdigest()[:32]
        message["Message-ID"] = f"<{digest}@{sender[1].partition('@')[2]}>"
        recipients = list(dict.fromkeys(address for _, address in (*to, *cc)))
        return sender[1], recipients, message.as_bytes(policy=_CRLF)


def _own_name(connection: socket.socket) -> str:
    """For EHLO, which takes a fully qualified name or an address literal (RFC 5321, 4.1.4)."""
    if _is_full_name(name := socket.gethostname()):
        return name
    address = connection.getsockname()[0].partition("%")[0]
    return f"[IPv6:{address}]" if connection.family == socket.AF_INET6 else f"[{address}]"


def _flat(text: str) -> str:
    return re.sub("[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)


def _header(text: str) -> str:
    """Text that looks like an encoded word is encoded itself, or a reader would decode it."""
    return text if text.isascii() and "=?" not in text else Header(text, "utf-8").encode()


def _mailbox(pair: tuple[str, str]) -> str:
    name, address = pair[0][:100], pair[1]
    return formataddr((name, address)) if _header(name) == name else f"{_header(name)} <{address}>"


def _expect(reply: tuple[int, bytes], *codes: int) -> None:
    if reply[0] not in codes:
        raise smtplib.SMTPResponseException(*reply)


def _hang_up(opened: list[socket.socket]) -> None:
    for each in opened:
        sockets.hang_up(each)
