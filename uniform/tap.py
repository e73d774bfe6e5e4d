"""`twistd uniform`: its options, and the service that they ask for."""

import atexit
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from twisted.internet import reactor
from twisted.logger import Logger, textFileLogObserver
from twisted.python import usage

from uniform.server.service import START_FAILURES, UniformService
from uniform.server.service_user import ServiceUser
from uniform.server.settings import add_flags, apply_flags

_twistd_log = Logger(namespace="uniform")


class Options(usage.Options):
    parent: Any

    def parseOptions(self, options: Sequence[str] | None = None) -> None:
        add_flags(parser := ArgumentParser(prog="twistd uniform"))
        twistd, given = self.parent, parser.parse_args(options)
        if not given.config:
            raise SystemExit("twistd uniform: give a playbook with -c PATH")
        self.settings = apply_flags(parser, given, twistd["rundir"])
        logs_elsewhere = any(map(twistd.get, ("logfile", "syslog", "logger")))
        self.uses_streams = twistd["nodaemon"] and not logs_elsewhere
        if self.uses_streams:
            # twistd's own lines would otherwise land among the rows on standard output.
            twistd["logger"] = f"{__name__}.standard_error_observer"


def makeService(options: Options) -> UniformService:
    log_line = None if options.uses_streams else _log_line
    user = ServiceUser(options.parent["uid"], options.parent["gid"])
    try:
        service = UniformService(
            reactor, options.settings, log_line, not options.parent["nodaemon"], user
        )
    except START_FAILURES as failure:
        raise SystemExit(str(failure)) from None
    # twistd has no way for a service to choose the exit status.
    atexit.register(lambda: service.exit_status and os._exit(service.exit_status))
    return service


def standard_error_observer() -> object:
    return textFileLogObserver(sys.stderr)


def _log_line(line: str) -> None:
    _twistd_log.info("{line}", line=line)
