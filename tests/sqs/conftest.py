import re

import msgspec
import pytest

from tests.sqs.clients import Client
from tests.support.local import Job
from uniform.grammar.options.servers import SqsOptions
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.errors import SqsError
from uniform.protocols.sqs.operations.registry import OPERATIONS

_VARIES = re.compile(
    r"q-[0-9a-f-]{50,}|[0-9a-f-]{36}|[0-9]{10,19}|q[0-9]{4}|[A-Za-z0-9+/_=-]{16,}=*"
)


@pytest.fixture
def json_sqs(server, connect):
    return connect("json", server.port_of("SQS"))


_transcripts = {}


@pytest.fixture(params=["json", "query"])
def sqs(request, server, connect):
    """Each test runs in both protocols, and every answer in it must be the same in both."""
    client = connect(request.param, server.port_of("SQS"))
    yield client
    test = request.node.originalname, str({**request.node.callspec.params, "sqs": None})
    said = _VARIES.sub("#", msgspec.json.encode(client.transcript, order="sorted").decode())
    assert _transcripts.setdefault(test, said) == said


class LocalClient(Client):
    """Calls the operations themselves, on a database with a fake clock."""

    def __init__(self, db, **options):
        super().__init__(
            lambda method, parameters: self.result_of(self.begin(method, **parameters))
        )
        self.db, self._options = db, SqsOptions(**options)

    def begin(self, method, **parameters):
        """The job's outcome is there once the operation has ended."""
        operation = OPERATIONS[method.title().replace("_", "")]
        call = SqsCall(self.db.new_session(), self._options, "http://sqs", "/", operation.needs)
        job = Job(call.session, operation.run(call, msgspec.convert(parameters, operation.shape)))
        self.db.advance()
        return job

    @staticmethod
    def result_of(job):
        [answer] = job.outcomes
        job.session.mailbox.close()
        if not isinstance(answer, Exception):
            return msgspec.to_builtins(answer or {}), 200, {}
        error = SqsError.of(answer)
        return {"Error": {"Code": error.code, "Message": error.message}}, 400, dict(error.headers)


@pytest.fixture
def local(db):
    return LocalClient(db)
