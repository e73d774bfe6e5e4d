"""The listeners of the servers. Their addresses change all together, or not at all."""

from contextlib import ExitStack

from msgspec import Struct

from uniform.actors.catalog.definitions import Definition, Draft, blaming
from uniform.actors.catalog.host import AddressInUse, Binding, Client, Host, Listener
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.context import Context
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import UniformError


class Prepared(Struct):
    listener: Listener
    # One with the new options. It is the listener itself, unless that goes on from before.
    fresh: Listener
    # None if it stays at its address.
    binding: Binding | None = None


class Servers:
    def __init__(self, context: Context, host: Host) -> None:
        self.listeners: dict[str, Listener] = {}
        self._log, self._host = context.log, host
        # Those that a reload removed. They accept no more clients, but serve the ones they have.
        self._retired: list[Listener] = []

    def clients(self) -> list[Client]:
        self._retired = [each for each in self._retired if each.clients()]
        everyone = (*self.listeners.values(), *self._retired)
        return [client for listener in everyone for client in listener.clients()]

    def prepare(self, draft: Draft, is_dry: bool) -> dict[str, Prepared]:
        """Binds what is new. Nothing may fail between this and the commits."""
        prepared: dict[str, Prepared] = {}
        arriving: list[Definition] = []
        leaving: list[Listener] = []
        for name, old, new in draft.changed(Kind.SERVER):
            listener = self.listeners.get(name)
            is_alike = bool(listener and old and new and old.spec.type == new.spec.type)
            stays = is_alike and old and new and old.options.bind == new.options.bind
            leaving += [listener] if listener and not stays else []
            if new and not new.is_idle:
                with blaming(new.key):
                    fresh = self._host.new_server(name, new.spec.type, new.options)
                prepared[name] = Prepared(listener if listener and is_alike else fresh, fresh)
                arriving += [] if stays or is_dry else [new]
        with ExitStack() as undo:
            for new in arriving:
                server = prepared[new.key.name]
                with blaming(new.key):
                    server.binding = self._bind(server.listener, new.options.bind, leaving, undo)
                undo.callback(server.binding.close)
            undo.pop_all()
        return prepared

    def commit(self, name: str, prepared: Prepared | None, is_patient: bool) -> None:
        old = self.listeners.pop(name, None)
        if old and not (prepared and prepared.listener is old):
            old.close(keeps_clients=is_patient)
            self._retired.append(old)
        if prepared:
            self.listeners[name] = listener = prepared.listener
            if listener is old:
                listener.configure_like(prepared.fresh)
            if prepared.binding:
                listener.unbind()
                listener.listen(prepared.binding)

    def _bind(
        self, server: Listener, bind: str, leaving: list[Listener], undo: ExitStack
    ) -> Binding:
        try:
            return self._host.bind(server, bind)
        except AddressInUse:
            # No client is accepted meanwhile, since all of this is one turn of the reactor.
            for listener in [each for each in leaving if _port_in(each.bound) == _port_in(bind)]:
                undo.callback(self._listen_again, listener, listener.bound)
                listener.unbind()
            return self._host.bind(server, bind)

    def _listen_again(self, listener: Listener, bind: str) -> None:
        try:
            listener.listen(self._host.bind(listener, bind))
        except UniformError as refusal:
            self._log.note(Level.CRIT, f"server {listener.name}", refusal.cause)


def _port_in(bind: str) -> str:
    return bind.rpartition(":")[2].lstrip("0")
