"""A MySQL client's connection: the login, then its commands in order."""

from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import partial
from itertools import chain, islice, pairwise
from typing import Final, TypeGuard, cast

from uniform.actors.messages.results import Affected, Outcome, Rows, Scalar, Stored
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.session.named_columns import warnings_about
from uniform.actors.session.pipelines import Pipeline
from uniform.actors.session.variables import MYSQL_VERSION
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import LIMITS, MAX_INLINE_BYTES
from uniform.grammar.parsing.scripts import split_at_semicolons
from uniform.grammar.values import from_json
from uniform.protocols.mysql import handshake, replies
from uniform.protocols.mysql.columns import Declared
from uniform.protocols.mysql.declared import declared_for
from uniform.protocols.mysql.handshake import Capability, Login
from uniform.protocols.mysql.packets import Cursor, PacketReader, frame
from uniform.protocols.mysql.prepared import PreparedStatements
from uniform.protocols.mysql.results import ResultSet, one_plain_row
from uniform.protocols.net.connection import FLUSH_BYTES, STEPS_PER_TURN, Connection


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


_QUERY: Final = bytes([Command.QUERY])
_STMT_EXECUTE: Final = bytes([Command.STMT_EXECUTE])


class _Asked:
    """A statement that waits to run along with its neighbours."""

    def __init__(self, statement: st.TableStatement, sequence: int, is_binary: bool) -> None:
        self.statement, self.sequence, self.is_binary = statement, sequence, is_binary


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
        self._asked: list[_Asked] = []
        self._declaring = self.session.directory.declaring
        # The types of the columns of the reply in hand, if its table declares them.
        self._declared: dict[str, Declared] = {}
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
        packets = self._packets
        while not self.is_finishing:
            payload = packets.next(0, LIMITS.request_bytes) if packets.pending else None
            while payload is None:
                if not (data := await self.read()):
                    return
                payload = packets.lone_command(data, LIMITS.request_bytes)
                if payload is None:
                    payload = packets.next(0, LIMITS.request_bytes)
            self.commands += 1
            # The replies to the commands before it have sequence numbers of their own.
            sequence, is_binary = packets.reply_sequence, payload[:1] == _STMT_EXECUTE
            try:
                statement = self._lone_statement_in(payload)
            except UniformError as refusal:
                await self._answer_alone(refusal, sequence, is_binary)
            else:
                if statement is None or not self._is_batchable(statement):
                    await self._answer_alone(statement or payload, sequence, is_binary)
                elif self._asked or packets.pending:
                    self._ask(statement, sequence, is_binary)
                else:
                    self._sequence = sequence
                    await self._reply((await self.session.run_batch([statement]))[0], is_binary)
            if self._asked and not packets.has_next(LIMITS.request_bytes):
                await self._run_asked()
            elif len(self._asked) >= STEPS_PER_TURN:
                await self._run_asked()
                await self.give_way()
            if self.output.is_congested:
                await self.drain()

    def _is_batchable(self, statement: st.Statement) -> TypeGuard[st.TableStatement]:
        """Not if its table declares columns, since its reply then has an id, or their types."""
        if not self.session.is_batchable(statement):
            return False
        if not self._declaring:
            return True
        return self.session.bind(cast(st.TableStatement, statement)).table not in self._declaring

    async def _run_alone(self, statement: st.Statement, binary: bool, has_more: bool) -> bool:
        """Says whether the query goes on."""
        session = self.session
        session.insert_id = 0
        outcome = await self.execute(statement)
        more = has_more and not (self.is_finishing or isinstance(outcome, UniformError))
        if session.insert_id and isinstance(outcome, (Stored, Affected)) and outcome.count:
            status = self._status() | replies.MORE_RESULTS * more
            ok = replies.ok(status, outcome.count, 0, session.insert_id)
            data, self._sequence = frame([ok], self._sequence)
            self.reply(data)
            return more
        self._declared = declared_for(session, statement) if self._declaring else {}
        try:
            await self._reply(outcome, binary, more)
        finally:
            self._declared = {}
        return more

    def _lone_statement_in(self, payload: bytes) -> st.Statement | None:
        """None for another kind of command, or for a query of several statements."""
        if payload[:1] == _STMT_EXECUTE:
            return self._prepared.bind(Cursor(payload[1:]), self._takes_only_ascii())
        if payload[:1] != _QUERY:
            return None
        text = self._statement_in(payload[1:])
        if ";" in text and self._multi_statements:
            text, *others = islice(split_at_semicolons(text), 2)
            if others:
                return None
        return self.session.context.plans.parse(text)

    def _ask(self, statement: object, sequence: int, is_binary: bool) -> None:
        bound = self.session.bind(cast(st.TableStatement, statement))
        self._asked.append(_Asked(bound, sequence, is_binary))

    async def _answer_alone(
        self, command: st.Statement | bytes | UniformError, sequence: int, is_binary: bool
    ) -> None:
        """After those before it."""
        await self._run_asked()
        if self.is_finishing:
            return
        self._sequence = sequence
        try:
            if isinstance(command, UniformError):
                await self._reply(command)
            elif not isinstance(command, bytes):
                await self._run_alone(command, is_binary, False)
            elif command[:1] == _QUERY:
                await self._run_each(split_at_semicolons(_text(command[1:])))
            else:
                await self._other_command(Cursor(command))
        except UniformError as refusal:
            await self._reply(refusal)
            if refusal.code is Code.BAD_LOGIN:
                raise _Ended from None

    async def _run_asked(self, is_one_query: bool = False, has_more: bool = False) -> bool:
        """Says whether it answered them all. One query ends at its first refusal; `has_more` if it
        has statements after these."""
        asked, self._asked = self._asked, []
        pipeline = Pipeline(self.session, [each.statement for each in asked], is_one_query)
        done = 0
        while not (pipeline.is_over or self.is_finishing):
            outcomes = await pipeline.run_some()
            goes_on = not (pipeline.is_refused or self.is_finishing)
            goes_on = goes_on and (has_more or not pipeline.is_over)
            for number, outcome in enumerate(outcomes, start=1):
                is_last = number == len(outcomes)
                self._sequence = self._sequence if is_one_query else asked[done].sequence
                more = is_one_query and (goes_on or not is_last)
                await self._reply(outcome, asked[done].is_binary, more, is_last)
                done += 1
            await self.drain()
        return not (pipeline.is_refused or self.is_finishing)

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
            statement, has_more = self._parsed(text or ""), following is not None
            if not isinstance(statement, UniformError) and self._is_batchable(statement):
                self._ask(statement, 0, False)
                if has_more and number % STEPS_PER_TURN:
                    continue
                goes_on = await self._run_asked(is_one_query=True, has_more=has_more)
            else:
                goes_on = await self._run_asked(is_one_query=True, has_more=True)
                goes_on = goes_on and await self._run_one_of_many(statement, has_more)
            if not goes_on:
                return
            if number % STEPS_PER_TURN == 0:
                await self.give_way()

    async def _run_one_of_many(
        self, statement: st.Statement | UniformError, has_more: bool
    ) -> bool:
        """Says whether the query goes on."""
        if isinstance(statement, UniformError):
            await self._reply(statement)
            more = False
        else:
            more = await self._run_alone(statement, False, has_more)
        await self.drain()
        return more

    def _parsed(self, text: str) -> st.Statement | UniformError:
        try:
            return self.session.context.plans.parse(text)
        except UniformError as refusal:
            return refusal

    async def _reply(
        self, outcome: Outcome, binary: bool = False, more: bool = False, is_last: bool = True
    ) -> None:
        """Unless it `is_last`, other outcomes are in hand, and it is written along with them."""
        status = self._status() | replies.MORE_RESULTS if more else self._status()
        if type(outcome) is Scalar:
            outcome = outcome.as_rows()
        if type(outcome) is Rows:
            rows = outcome.rows
            framed = None
            if len(rows) == 1 and not (
                self._declared or self.session.whole_rows or outcome.passed_over
            ):
                framed = one_plain_row(rows[0], outcome.columns, binary, status, self._sequence)
            if framed is None:
                await self._send_rows(outcome, binary, status)
                framed = b"", self._sequence
        elif type(outcome) is Stored or type(outcome) is Affected:
            framed = replies.framed_ok(status, outcome.count, 0, self._sequence)
        elif type(outcome) is UniformError:
            framed = frame([replies.error(outcome)], self._sequence)
        else:
            framed = replies.framed_ok(status, 0, len(self.session.warnings), self._sequence)
        data, self._sequence = framed
        if is_last:
            self.reply(data)
        else:
            self.gather(data)
            self.note_end(outcome.taken if type(outcome) is Rows else None)

    async def _send_rows(self, found: Rows, binary: bool, status: int) -> None:
        warnings, time_slice = len(warnings_about(found)), TimeSlice()
        result = ResultSet(found.rows, binary, status, self._sequence, warnings)
        if found.taken:
            start = self.output.written + self.gathered
            found.taken.count_before = partial(result.rows_before, start)
        is_whole = self.session.whole_rows
        for data in (
            result.whole() if is_whole else result.in_columns(found.columns, self._declared)
        ):
            if self.gathered > FLUSH_BYTES:
                self.send_gathered()
            self.gather(data)
            await self.yield_if_over(time_slice)
        self._sequence = result.sequence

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
