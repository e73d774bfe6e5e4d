"""A MySQL client's connection: the login, then one command at a time."""

from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import partial
from itertools import chain, pairwise
from typing import Final

from uniform.actors.messages.results import Affected, Outcome, Rows, Scalar, Stored
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.session.named_columns import warnings_about
from uniform.actors.session.variables import MYSQL_VERSION
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import LIMITS, MAX_INLINE_BYTES
from uniform.grammar.parsing.scripts import split_at_semicolons
from uniform.grammar.values import from_json
from uniform.protocols.mysql import handshake, replies
from uniform.protocols.mysql.handshake import Capability, Login
from uniform.protocols.mysql.packets import Cursor, PacketReader, frame
from uniform.protocols.mysql.prepared import PreparedStatements
from uniform.protocols.mysql.results import ResultSet, one_plain_row
from uniform.protocols.net.connection import STEPS_PER_TURN, Connection


class Command(IntEnum):
    QUIT = 0x01
    INIT_DB = 0x02
    QUERY = 0x03
    FIELD_LIST = 0x04
    SHUTDOWN = 0x08
    STATISTICS = 0x09
    PROCESS_KILL = 0x0C
    PING = 0x0E
    CHANGE_USER = 0x11
    STMT_PREPARE = 0x16
    STMT_EXECUTE = 0x17
    STMT_SEND_LONG_DATA = 0x18
    STMT_CLOSE = 0x19
    STMT_RESET = 0x1A
    SET_OPTION = 0x1B
    RESET_CONNECTION = 0x1F


_QUERY: Final = int(Command.QUERY)


class _Ended(Exception):
    """No more packets will come."""


class MysqlConnection(Connection):
    outlasts_leases = True

    starts_with_tls = False
    _sequence = 0

    def fatal_error_reply(self, refusal: UniformError) -> bytes:
        return frame([replies.error(refusal)], self._sequence and self._packets.reply_sequence)[0]

    async def serve(self) -> None:
        self._packets = PacketReader()
        self._salt, tls = handshake.new_salt(), self.owner.tls
        self._send(
            handshake.greeting(MYSQL_VERSION, self.number, self._salt, self._status(), bool(tls))
        )
        try:
            payload = await self._receive(MAX_INLINE_BYTES)
            if tls:
                if not handshake.asks_for_tls(payload):
                    raise UniformError(Code.NO_LOGIN, "Access denied: this server requires TLS")
                unread, self._packets.pending = self._packets.pending, bytearray()
                self.start_tls(tls, bytes(unread))
                payload = await self._receive(MAX_INLINE_BYTES)
            login = handshake.read_login(payload)
            self._multi_statements = bool(login.capabilities & Capability.MULTI_STATEMENTS)
            self._library = login.library
            await self._log_in(login)
            await self._serve()
        except _Ended:
            pass
        except UniformError as fault:
            self._sequence = self._packets.reply_sequence
            self._send(replies.error(fault))

    async def _serve(self) -> None:
        session, packets, parse = self.session, self._packets, self.session.context.plans.parse
        while not self.is_finishing:
            while not packets.pending or (payload := packets.next(0, LIMITS.request_bytes)) is None:
                packets.pending += (data := await self.read())
                if not data:
                    return
            self._sequence = packets.reply_sequence
            self.commands += 1
            try:
                if not payload or payload[0] != _QUERY:
                    await self._other_command(Cursor(payload))
                elif ";" in (text := self._statement_in(payload[1:])) and self._multi_statements:
                    await self._run_each(split_at_semicolons(text))
                elif session.is_batchable(statement := parse(text)):
                    await self._reply((await session.run_batch([statement]))[0])
                else:
                    await self._reply(await self.execute(statement))
            except UniformError as refusal:
                await self._reply(refusal)
                if refusal.code is Code.BAD_LOGIN:
                    return
            if self.output.is_congested:
                await self.drain()

    async def _receive(self, most: int) -> bytes:
        while (payload := self._packets.next(self._sequence, most)) is None:
            if not (data := await self.read()):
                raise _Ended
            self._packets.pending += data
        self._sequence = self._packets.reply_sequence
        return payload

    def _send(self, *payloads: bytes) -> None:
        data, self._sequence = frame(payloads, self._sequence)
        self.write(data)

    def _takes_only_ascii(self) -> bool:
        return not (self._is_utf8 or "character_set_client" in self.session.variables)

    def _statement_in(self, data: bytes) -> str:
        if self._takes_only_ascii() and not data.isascii():
            raise handshake.not_utf8()
        return _text(data)

    def _status(self) -> int:
        session = self.session
        return replies.AUTOCOMMIT * session.autocommit | session.in_transaction

    async def _log_in(self, login: Login) -> None:
        plugin, proof = login.plugin or handshake.NATIVE, login.proof
        # Clients differ over which salt a change of user is to use, so they are given a new one.
        is_a_change = self.commands and self.session.context.users.known
        if is_a_change or plugin not in (handshake.CACHING_SHA2, handshake.NATIVE):
            plugin = plugin if plugin == handshake.CACHING_SHA2 else handshake.NATIVE
            self._salt = handshake.new_salt()
            self._send(handshake.switch_request(plugin, self._salt))
            proof = await self._receive(MAX_INLINE_BYTES)
        self.session.grant = self.guest
        self.session.log_in(
            login.user, proof, lambda word: handshake.proof_of(word, plugin, self._salt)
        )
        if plugin == handshake.CACHING_SHA2 and len(proof) > 1:
            self._send(handshake.FAST_AUTH_SUCCEEDED)
        self._is_utf8 = login.is_utf8
        self.session.schema = brief(login.database) or self.session.schema
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.session.reset()
        self._prepared = PreparedStatements(self.session.context.plans, self._library)
        self._send(replies.ok(self._status()))

    async def _run_each(self, texts: Iterator[str]) -> None:
        for number, (text, following) in enumerate(pairwise(chain(texts, [None])), start=1):
            outcome = await self.execute(self.session.context.plans.parse(text or ""))
            last = following is None or self.is_finishing or isinstance(outcome, UniformError)
            await self._reply(outcome, more=not last)
            if last:
                return
            await self.drain()
            if number % STEPS_PER_TURN == 0:
                await self.give_way()

    async def _reply(self, outcome: Outcome, binary: bool = False, more: bool = False) -> None:
        status = self._status() | replies.MORE_RESULTS if more else self._status()
        if type(outcome) is Scalar:
            outcome = outcome.as_rows()
        if type(outcome) is Rows:
            rows = outcome.rows
            is_plain = len(rows) == 1 and not (binary or outcome.columns or self.session.whole_rows)
            framed = one_plain_row(rows[0], status, self._sequence) if is_plain else None
            if framed is None:
                await self._send_rows(outcome, binary, status)
                return
        elif type(outcome) is Stored or type(outcome) is Affected:
            framed = replies.framed_ok(status, outcome.count, 0, self._sequence)
        elif type(outcome) is UniformError:
            framed = frame([replies.error(outcome)], self._sequence)
        else:
            framed = replies.framed_ok(status, 0, len(self.session.warnings), self._sequence)
        data, self._sequence = framed
        self.reply(data)

    async def _send_rows(self, found: Rows, binary: bool, status: int) -> None:
        warnings, time_slice = len(warnings_about(found)), TimeSlice()
        result = ResultSet(found.rows, binary, status, self._sequence, warnings)
        if found.taken:
            found.taken.count_before = partial(result.rows_before, self.output.written)
        for data in result.whole() if self.session.whole_rows else result.in_columns(found.columns):
            if data:
                self.write(data)
            await self.yield_if_over(time_slice)
        self._sequence = result.sequence
        self.output.end_reply(0)

    async def _other_command(self, fields: Cursor) -> None:
        command = fields.integer(1)
        if command == Command.CHANGE_USER:
            await self._log_in(handshake.read_change_user(fields.rest()))
        elif command in (Command.STMT_CLOSE, Command.STMT_SEND_LONG_DATA):
            # The client reads no reply to these, so one would put it out of step.
            with suppress(UniformError):
                closing = command == Command.STMT_CLOSE
                (self._prepared.close if closing else self._prepared.add_long_data)(fields)
        else:
            await self._answer(command, fields)

    async def _answer(self, command: int, fields: Cursor) -> None:
        match command:
            case Command.STMT_EXECUTE:
                statement = self._prepared.bind(fields, self._takes_only_ascii())
                await self._reply(await self.execute(statement), binary=True)
            case Command.STMT_PREPARE:
                number, parameters = self._prepared.prepare(self._statement_in(fields.rest()))
                self._send(*replies.prepared(number, parameters, self._status()))
            case Command.STMT_RESET:
                self._prepared.reset(fields)
                self._send(replies.ok(self._status()))
            case Command.PING:
                await self.session.ping()
                self._send(replies.ok(self._status()))
            case Command.INIT_DB:
                await self._reply(await self.execute(st.Use(brief(_text(fields.rest())))))
            case Command.PROCESS_KILL:
                await self._reply(await self.execute(st.Kill(fields.integer(4))))
            case Command.SHUTDOWN:
                await self._reply(await self.execute(st.Shutdown()))
            case Command.FIELD_LIST:
                described = await self.session.run(st.Describe(fields.terminated()))
                rows = described.rows if isinstance(described, Rows) else []
                names = [from_json(row)["Field"] for row in rows]
                self._send(*replies.field_list(names, self._status()))
            case Command.STATISTICS:
                uptime = self.session.context.status()["Uptime"]
                self._send(f"Uptime: {uptime}  Questions: {self.commands}".encode())
            case Command.SET_OPTION:
                self._multi_statements = fields.integer(2) == 0
                self._send(replies.end(self._status()))
            case Command.RESET_CONNECTION:
                self._start_afresh()
            case Command.QUIT:
                self.finish()
            case _:
                raise UniformError(Code.UNSUPPORTED, f"unknown command {command}")


def _text(data: bytes) -> str:
    """Not strictly UTF-8, because some drivers put raw bytes between quotes."""
    return data.decode("utf-8", "surrogateescape")
