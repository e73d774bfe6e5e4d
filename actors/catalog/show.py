"""The SHOW statements that the catalog answers."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from thespian.actors import ActorAddress

from uniform.actors.catalog.applier import Applier
from uniform.actors.catalog.definitions import Definition
from uniform.actors.catalog.playbook import in_running_order, playbook_of
from uniform.actors.messages import requests as msg
from uniform.actors.messages.results import PLAYBOOK_COLUMNS, Rows, report
from uniform.actors.runtime.clock import Clock
from uniform.actors.worker.context import table_written_by
from uniform.grammar import statements as st
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.table_names import table_meant
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.options.worker_classes import CronOptions
from uniform.grammar.values import Fields

_NEXT_RUNS = 3
_NOT_LISTENING: Fields = {
    "Address": "",
    **dict.fromkeys(("Connections", "Accepted", "Answers", "LatencyMs"), 0),
    "Latencies": [],
}


class Reporter:
    def __init__(
        self, applier: Applier, clock: Clock, stats_of: Callable[[ActorAddress], Awaitable[Fields]]
    ) -> None:
        self._applier, self._clock, self._stats_of = applier, clock, stats_of
        self._by_kind = applier.definitions.by_kind

    async def show(self, show: st.Show) -> Rows:
        match show.topic:
            case "CONNECTIONS":
                return report(client.status() for client in self._applier.servers.clients())
            case "SERVERS":
                return report(map(self._server, self._by_name(Kind.SERVER)))
            case "PROCS":
                return await self._procs()
            case "PLAYBOOK":
                lines = playbook_of(self._applier.definitions)
                return report(({"Playbook": line} for line in lines), PLAYBOOK_COLUMNS)
            case "USERS":
                return report(_described(user, {}) for user in self._by_name(Kind.USER))
            case "WORKERS":
                return report([await self._worker(each) for each in self._by_name(Kind.WORKER)])
        names = [show.table] if show.table else sorted(self._by_kind[Kind.TABLE])
        if show.topic == "FULL TABLES":
            return report({"Name": name, "Table_type": "BASE TABLE"} for name in names)
        status, ask = (
            msg.TableStatus if show.topic == "TABLES" else msg.IndexStatus,
            self._applier.tables.ask,
        )
        return Rows([row for name in names for row in (await ask(status(name))).rows])

    def _by_name(self, kind: Kind) -> list[Definition]:
        return [self._by_kind[kind][name] for name in sorted(self._by_kind[kind])]

    def _server(self, server: Definition) -> Fields:
        listener = self._applier.servers.listeners.get(server.key.name)
        status = listener.status() if listener else _NOT_LISTENING
        return _described(server, {"Protocol": server.spec.type, **status})

    async def _procs(self) -> Rows:
        stats: dict[str, Any] = {}
        for chain in list(self._applier.chains.addresses.values()):
            stats |= await self._stats_of(chain)
        return report(
            _described(proc, {"Type": proc.spec.type} | stats[proc.key.name])
            for proc in in_running_order(self._applier.definitions)
        )

    async def _worker(self, worker: Definition) -> Fields:
        entry = self._applier.workers.entries[worker.key.name]
        status: Fields = {"Type": worker.spec.type, "State": "stopped", "InHand": 0}
        status |= {"Failing": False, "RetryAt": None}
        status |= entry.stats.status()
        if entry.address:
            # It may be gone by the time that it is asked, if it is handing over.
            with suppress(UniformError):
                status |= await self._stats_of(entry.address)
        status |= {"State": "changing"} if entry.successor else {}
        writes = table_written_by(worker.options)
        status |= {"Writes": table_meant(writes, self._applier.definitions)} if writes else {}
        if isinstance(worker.options, CronOptions):
            ticks = worker.options.line().ticks_after(int(self._clock.wall_seconds()))
            status["NextRuns"] = [format_timestamp(at * 1000) for at in islice(ticks, _NEXT_RUNS)]
        return _described(worker, status)


def _described(definition: Definition, status: Fields) -> Fields:
    lacks: Fields = {"Lacks": [*definition.lacks]} if definition.lacks else {}
    shown: Fields = definition.options.shown()
    return {"Name": definition.key.name, **status, **lacks, **shown}
