"""The commands that run a database in this process. Each gives an exit status, or a complaint."""

from typing import Any

from twisted.internet import reactor

from uniform.protocols.net.streams import Stream
from uniform.protocols.sinks.registry import Streams
from uniform.server.dry_run import DryRun
from uniform.server.service import START_FAILURES, UniformService
from uniform.server.settings import Settings

_reactor: Any = reactor


def check(paths: list[str]) -> int | str:
    try:
        steps = DryRun(Streams(Stream(_reactor, 1), Stream(_reactor, 2))).load(paths).steps
    except START_FAILURES as failure:
        return str(failure)
    print(f"OK: {len(steps)} statements")
    return 0


def serve(settings: Settings) -> int | str:
    try:
        service = UniformService(_reactor, settings)
        service.startService()
    except START_FAILURES as failure:
        return str(failure)
    _reactor.addSystemEventTrigger("before", "shutdown", service.stopService)
    _reactor.run()
    return service.exit_status
