"""The table actor. It handles one message at a time, and that is all the locking a pop needs."""

from thespian.actors import (
    Actor,
    ActorAddress,
    ActorExitRequest,
    DeadEnvelope,
    PoisonMessage,
    WakeupMessage,
)

from uniform.actors import messages as msg
from uniform.actors.table.desk import Desk
from uniform.actors.table.table import Table
from uniform.grammar.options import TableOptions


class TableActor(Actor):
    """A front buffer is a second table in the same actor, since the two share unique keys."""

    def __init__(self) -> None:
        super().__init__()
        self._main: Desk | None = None
        self._buffer: Desk | None = None

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:
        if self._main is None:
            assert isinstance(message, msg.OpenTable)
            self._open(message)
        elif self._buffer is None:
            self._main.receive(message, sender)
        elif isinstance(message, ActorExitRequest):
            self._main.receive(message, sender)
            self._buffer.receive(message, sender)
        else:
            desk = self._buffer if _addressee(message).startswith("@") else self._main
            desk.receive(message, sender)

    def _open(self, opening: msg.OpenTable) -> None:
        table, options = Table(opening.name, opening.options), opening.options
        self._main = Desk(self, table, opening)
        if options.buffer_size:
            most = options.long_poll_max_clients
            own = TableOptions(size=options.buffer_size, long_poll_max_clients=most, silent=True)
            buffer = Table(f"@{opening.name}", own)
            buffer.store.share_keys_with(table.store)
            self._buffer = Desk(self, buffer, opening)


def _addressee(message: object) -> str:
    match message:
        case msg.Batch([statement, *_]) | msg.Wait(select=statement):
            return statement.table
        case msg.Withdraw(table=table) | msg.Claim(table=table) | WakeupMessage(payload=(table, _)):
            return str(table)
        case (
            DeadEnvelope(deadMessage=msg.Offer(table))
            | PoisonMessage(poisonMessage=msg.Offer(table))
        ):
            return table
    return ""
