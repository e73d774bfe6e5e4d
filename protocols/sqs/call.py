"""What an operation knows of the request that it serves, and how queues are named in it."""

from urllib.parse import quote, unquote

from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.actors.shared.access import Right
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import brief
from uniform.grammar.options.servers import SqsOptions
from uniform.grammar.sqs_faults import Fault, missing
from uniform.grammar.statements import DefinitionStatement, ForSqs
from uniform.protocols.sqs.shapes import OnQueue


class SqsCall:
    def __init__(
        self,
        session: Session,
        options: SqsOptions,
        origin: str,
        target: str,
        needs: Right,
        trace: str = "",
    ) -> None:
        self.session, self.options = session, options
        # The scheme and host by which the client reached us.
        self.origin, self.target = origin, target
        # What the operation needs on any queue that it names.
        self.needs = needs
        # The request's X-Amzn-Trace-Id header.
        self.trace = trace

    @property
    def queues(self) -> dict[str, Queue]:
        return self.session.directory.queues

    def now(self) -> float:
        """Steady time."""
        return self.session.context.clock.seconds()

    def queue(self, request: OnQueue) -> Queue:
        """Only the last part of a URL counts, so those from AWS itself still work."""
        url = request.queue_url or self.target.partition("?")[0]
        url = url.rstrip("/")
        if not (name := url[url.rfind("/") + 1 :]):
            raise missing("QueueUrl")
        return self.queue_named(unquote(name) if "%" in name else name)

    def queue_named(self, name: str) -> Queue:
        if not self.session.grant.is_admin:
            self.session.grant.require(self.needs, name)
        if (queue := self.session.directory.queues.get(name)) is None:
            raise no_queue(name)
        return queue

    async def manage(self, change: DefinitionStatement) -> None:
        await execute(self.session, ForSqs(change))

    def url_of(self, name: str) -> str:
        return f"{self.origin}/{self.options.account_id}/{quote(name, safe='')}"

    def arn_of(self, name: str) -> str:
        return f"arn:aws:sqs:{self.options.region}:{self.options.account_id}:{name}"


def name_in_arn(arn: object) -> str | None:
    match arn.split(":", 5) if isinstance(arn, str) else None:
        case ["arn", _, "sqs", _, _, name] if name:
            return name
    return None


def no_queue(name: str) -> Fault:
    return Fault("QueueDoesNotExist", f"The specified queue does not exist: {brief(name)}")
