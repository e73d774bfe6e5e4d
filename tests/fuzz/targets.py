"""For each parser of ours, a function of any bytes that raises only if the parser is at fault, and
a few inputs to start from."""

import io
from contextlib import suppress
from functools import cache, partial

from tests.support.local import Job, Local
from tests.web.test_head_cache import EARLIER, FIRST, outcome
from tests.workers.test_agent import CHUNKED, OK
from uniform.actors.journal import frames
from uniform.actors.journal.changes import (
    Added,
    Cleared,
    Deduplicated,
    Defined,
    Held,
    Packed,
    Record,
    Removed,
)
from uniform.actors.journal.reader import Reader
from uniform.actors.session.execute import execute
from uniform.actors.session.on_demand import with_key
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.options.servers import RedisOptions
from uniform.grammar.options.tables import TableOptions
from uniform.grammar.parsing.parser import parse
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.scripts import ScriptSplitter, split_at_semicolons
from uniform.grammar.statements import Evaluate, Insert, SchemaQuery
from uniform.protocols.fastcgi import codec as fastcgi
from uniform.protocols.fastcgi import requester
from uniform.protocols.http.requester import NotHttp, ResponseReader
from uniform.protocols.mysql import handshake
from uniform.protocols.mysql.declared import declared_for
from uniform.protocols.mysql.packets import Cursor, PacketReader, frame
from uniform.protocols.mysql.prepared import PreparedStatements
from uniform.protocols.mysql.results import ResultSet
from uniform.protocols.resp import multi
from uniform.protocols.resp.commands import is_statement, translate
from uniform.protocols.resp.parser import RequestParser
from uniform.protocols.resp.runs import step_for_run
from uniform.protocols.resp.steps import Block, Call, Execute, ForEachKey
from uniform.protocols.sqs import query_codec
from uniform.protocols.sqs.operations.registry import OPERATIONS

_plans = PlanCache()


def _in_two(data):
    cut = data[0] % len(data) if data else 0
    return data[:cut], data[cut:]


def http_response(data):
    reader = ResponseReader()
    with suppress(NotHttp):
        for piece in _in_two(data):
            if not reader.is_over:
                reader.feed(piece)
        assert reader.status >= 200 or not reader.is_over


def resp(data):
    whole, pieces = RequestParser(is_statement), RequestParser(is_statement)
    runs = whole.feed(data)
    requests = [words for run in runs for words in run.each()]
    assert requests == [
        w for piece in _in_two(data) for run in pieces.feed(piece) for w in run.each()
    ]
    assert bool(whole.failure) == bool(pieces.failure)
    for run in runs:
        step_for_run(run, _plans)
    for words in requests:
        translate(words, _plans)


class _Client:
    """Stands for a connection, in the steps that need one."""

    version, client_name = 2, b""

    def __init__(self, db):
        self.session = db.new_session()
        self.session.configure(RedisOptions(auto_create=True, max_auto_tables=6))
        self.session.may_wait = False

    async def run(self, step):
        session = self.session
        if isinstance(step, Call):
            await step.run(self)
        elif isinstance(step, Block):
            await session.wait_for_rows(step.selects, step.seconds)
        elif isinstance(step, ForEachKey):
            await multi.outcomes_of(session, [step], 0)
        elif isinstance(step, Execute) and (step.makes_key or step.if_missing is not None):
            run = partial(execute, session, step.statement)
            if step.makes_key:
                run = partial(with_key, session, step.statement.table, step.is_on_stream, run)
            step.shape(await run(), self.version)


def lists_and_streams(data):
    """Lines of commands, run against a database whose invariants must then hold."""
    client = _Client(db := Local())
    for words in filter(None, map(bytes.split, data.splitlines())):
        job = Job(client.session, client.run(translate(words, _plans)))
        while not job.done:
            db.advance(1)
        assert getattr(job.outcomes[0], "code", None) is not Code.INTERNAL, db.notes
        db.audit()


def http_head(data):
    """Reads that end with a request are the ones that can follow a precedent."""
    assert outcome(EARLIER, FIRST, data, FIRST) == outcome(EARLIER + FIRST + data + FIRST)


def mysql(data):
    prepared = PreparedStatements(_plans, b"")
    prepared.prepare("INSERT INTO t (a, b) VALUES (?, ?)")
    prepared.prepare("SELECT * FROM t WHERE a LIKE ? LIMIT ?")
    steps = [handshake.read_login, handshake.read_change_user]
    for step in (prepared.bind, prepared.add_long_data, prepared.reset, prepared.close):
        steps.append(lambda payload, step=step: step(Cursor(payload)))
    reader = PacketReader()
    reader.pending += data
    with suppress(UniformError):
        while payload := reader.next(0, 4096):
            with suppress(UniformError):
                steps[payload[0] % len(steps)](payload[1:])


def fast_cgi(data):
    responder, reader = fastcgi.Responder(), requester.OutputReader()
    with suppress(fastcgi.NotFastcgi):
        for piece in _in_two(data):
            responder.feed(piece)
            while responder.request and responder.request.is_ready:
                responder.end(b"")
                responder.feed(b"")
    with suppress(fastcgi.NotFastcgi):
        reader.feed(data)


def query_form(data):
    with suppress(UniformError):
        form = query_codec.read_form(data)
        query_codec.read(
            OPERATIONS.get(form.get("Action"), OPERATIONS["SendMessageBatch"]).shape, form
        )


def _outcome(read, text):
    try:
        return type(statement := read(text)), getattr(statement, "build", None) or statement
    except UniformError:
        return None


def statements(data):
    text = data.decode(errors="surrogateescape")
    # The third time, an INSERT of one row is read without its plan.
    for _ in range(2):
        _outcome(_plans.parse, text)
    cached, fresh = _outcome(_plans.parse, text), _outcome(parse, text)
    assert cached == fresh or callable(cached[1])
    list(split_at_semicolons(text))
    splitter = ScriptSplitter("fuzz")
    for passage in [*splitter.feed(text), *splitter.finish()]:
        with suppress(UniformError):
            passage.checked_text()


_ANSWERED = (Evaluate, Insert, SchemaQuery)
_TYPED = """CREATE TABLE t (i INT AUTO_INCREMENT, a DECIMAL(5, 2), b DATETIME(3), c TIME, d JSON,
    e DOUBLE, f VARBINARY(3), g TIMESTAMP DEFAULT NOW(), h DATE, j TINYINT UNSIGNED)"""


@cache
def _database():
    (db := Local()).run(_TYPED, "SET time_zone = 'Asia/Tokyo'")
    return db


def values(data):
    """Expressions are worked out, rows held to their columns, and information_schema queried."""
    text, db = data.decode(errors="surrogateescape"), _database()
    with suppress(UniformError):
        if isinstance(statement := parse(text), _ANSWERED) and "SLEEP" not in text.upper():
            [outcome] = db.start(text, db.session).outcomes
            assert getattr(outcome, "code", None) is not Code.INTERNAL
            rows = db.start("SELECT * FROM t", db.session).outcomes[0].rows
            declared = declared_for(db.session, parse("SELECT * FROM t"))
            list(ResultSet(rows, isinstance(statement, Insert), 0, 0).in_columns((), declared))


def journal(data):
    """As a file, and also as the payload of a sound frame, or no checksum would ever be passed."""
    for content in (data, frames.OPENING + frames.around(data)):
        with suppress(frames.Damage, frames.NewerFormat):
            frames.read_opening(file := io.BytesIO(content))
            Reader().read(file, len(content), may_skip=True)


_ADDED = Added(7, 0, 0, 1, bytes(32), Packed(b'{"a":1}{"a":2}', [0, 7, 14]))
_DEFINED = Defined("t", TableOptions(), TableOptions(), {}, 0, False)
_OTHERS = [Held(7, 1, 0, b"r", 5), Deduplicated(bytes(44)), Cleared(3, []), 8, Removed(7, 1)]
_CHANGES = frames.frame(Record(1, 0, 0, 0, 1, [(1, [_DEFINED, _ADDED]), (1, _OTHERS)]))
_TEXTS = [
    "SELECT a, b->>'$.c[0]' AS d FROM t WHERE NOT (a IN (1, 'x') OR b LIKE 'a%' ESCAPE '!') LIMIT 1, 2",
    "PEEK * FROM db.t WHERE RAND(1, 9) < 2 AND RECORD_AGE_ABS() > '2024-01-01' LEASE 5 WAIT 6",
    "INSERT INTO t (a, `b`) VALUES (1.5e3, X'ff'), (NULL, \"x\\n\"); RPUSH t '{\"a\": 1}'",
    "/* METADATA ({\"a\": [1, {}]}); */ CREATE TABLE IF NOT EXISTS t.fifo ({Size: 1, Tags: {a: 'b'}})",
    "START WORKER PUSH_TO_HTTP w ({Table: 't', Url: 'http://a:1/${b}', Headers: {K: {Env: 'A'}}})",
    "START WORKER MYSQL_DATA_TRANSFER w ({Table: 't', Mode: '1_WAY_PUSH', RemoteDsn: 'u:p@tcp(h)/d'})",
    "CREATE PROC AUTO_REPLY p ({Src: 't', Dest: 'u', Patch: '{}', StartTime: '9:00', TimeZone: 'UTC'})",
    "CREATE SERVER SQS s ({Bind: '[::1]:1'}) -- a\nSET @@session.a = CONCAT('x'), NAMES utf8",
    "INSERT INTO t (a, `b`, c) VALUES (1, 'it''s\\\\',-2.5);",
    "INSERT IGNORE t (a, b) VALUES (DEFAULT, 1), ('x', default), (2, 3)",
    "INSERT t SET a = -(1+2) * 3 / 4, b = CAST('1' AS DECIMAL(5, 2)), c = {d '2024-01-31'} - INTERVAL 1 MONTH",
    "SELECT IF(1 < 2, CONCAT_WS('a', 1, NULL), ROUND(1.5, 1)) x, CONVERT_TZ('2024-01-01', 'UTC', '+1:00') IS NULL",
    "CREATE TABLE u (a INT UNSIGNED AUTO_INCREMENT, b ENUM('x') NOT NULL DEFAULT 'x', c TIME(3) DEFAULT '1:2', d DATETIME DEFAULT NOW(), PRIMARY KEY (a), KEY k (b)) ENGINE=InnoDB",
    "SELECT a.table_name n, IF(ISNULL(1), 'x', 2) FROM information_schema.columns a WHERE 1 IN (SELECT 1) AND data_type LIKE 'i%' ORDER BY 1",
    f"NACK t 'r-{'0' * 36}' DELAY 5\nSHOW LANES FROM t LIKE 'a'; REDRIVE a TO b WHERE c IS NOT NULL",
]
_LISTS = b"""RPUSH a x {"n":1} x {"u_delay_ms":2}
LPUSHX a y
BLMOVE a b LEFT RIGHT 1
LPOS a x RANK -1 COUNT 0 MAXLEN 9
LREM a -1 x
BLMPOP 0 2 b a LEFT COUNT 2
SCAN 0 MATCH [^b]\\* COUNT 1 TYPE list
DEL a b
XADD a * f v"""
_STREAMS = b"""XADD s 1-* f v f w
XGROUP CREATE s g 0 MKSTREAM
XGROUP CREATE s h $
XADD s NOMKSTREAM MAXLEN ~ 9 LIMIT 1 2 f v
RPUSH s/g {"u_entry":"2-0"} {"u_delay_ms":2}
XREADGROUP GROUP g c COUNT 2 BLOCK 1 STREAMS s >
XCLAIM s g d 0 1 2 IDLE 5 RETRYCOUNT 3 FORCE
XAUTOCLAIM s g c 0 (0 COUNT 1 JUSTID
XREADGROUP GROUP h c NOACK STREAMS s s > 0
XPENDING s g IDLE 0 - + 5 c
XINFO STREAM s FULL COUNT 1
XGROUP SETID s h 0
XACK s g 1
XREVRANGE s + (1 COUNT 5
XDEL s 2
XGROUP DELCONSUMER s g d
XGROUP DESTROY s g
XTRIM s MINID 9
DEL s"""
_ROW = "INSERT t VALUES (7, 1.005, '2024-01-02T03:04:05.6789Z', '-1 2:3:4.5', '[1]', 1e9, X'ff', DEFAULT, '2024-01-02', '7')"
_LOGIN = b"\0\x08\x82\x38\0" + bytes(28) + b"u\0\x01pdb\0caching_sha2_password\0\x04\x01a\x01b"
_EXECUTE = b"\2\1\0\0\0\0\1\0\0\0\0\1\x0c\0\xfd\0\x07\xe8\x07\1\2\3\4\5\1a"

TARGETS = {
    "resp": (
        resp,
        [
            b'*3\r\n$5\r\nRPUSH\r\n$1\r\nt\r\n$4\r\na\r\nb\r\nBLPOP a "b\\x41" 1.5\nHELLO 3 AUTH a b\n',
            b"SELECT * FROM t\r\nLRANGE t 0 -1\r\nCONFIG GET s*\r\nCLIENT SETNAME 'a'\r\nNACK t r DELAY 1\n",
        ],
    ),
    "commands": (lists_and_streams, [_LISTS, _STREAMS]),
    "http": (http_head, [FIRST]),
    "response": (http_response, [CHUNKED + b"2\r\nok\r\n0\r\n\r\n", OK]),
    "mysql": (mysql, [frame([payload], 0)[0] for payload in (_LOGIN, _EXECUTE)]),
    "fastcgi": (fast_cgi, [requester.request({"A": "b" * 200}, b"body")]),
    "query": (
        query_form,
        [
            b"Action=SendMessage&DelaySeconds=1&MessageAttribute.1.Name=a"
            b"&MessageAttribute.1.Value.BinaryValue=YQ%3D%3D",
            b"SendMessageBatchRequestEntry.1.Id=a&Tag.Key=a&Tag.Value=b&AttributeName.2=All",
        ],
    ),
    "statements": (statements, [text.encode() for text in _TEXTS]),
    "values": (values, [text.encode() for text in (*_TEXTS, _ROW)]),
    "journal": (journal, [frames.OPENING + _CHANGES, _CHANGES[16:]]),
}
