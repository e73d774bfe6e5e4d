"""Servers that are forked from a process which has already imported Uniform.

Importing takes half a second, and the tests start hundreds of servers. Each is still a process of
its own that runs `uniform`'s main function. Run as a script, this file is the process that forks.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import time
from functools import cache
from threading import Lock

_lock = Lock()


class Forked:
    """What tests use of `subprocess.Popen`. Its output goes to `stdout` and `stderr` in `cwd`."""

    def __init__(self, arguments, cwd):
        self.args, self.returncode = arguments, None
        self.pid = _ask(["start", arguments, str(cwd), dict(os.environ)])

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(["poll", self.pid])
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _parent():
    """It ends when its input does, which is when the tests have."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], text=True, bufsize=1, **pipes)


def _ask(request):
    with _lock:
        print(json.dumps(request), file=_parent().stdin)
        return json.loads(_parent().stdout.readline())


def _import_uniform():
    """All but the reactor, whose epoll a fork would share."""
    import uniform.server.service  # noqa: F401
    from uniform.grammar.parsing.parser import parse

    # The lexer compiles a pattern for each state that it meets.
    for text in ("CREATE SERVER REDIS r ({})", "CREATE TABLE t ({Size: 1})", "SHOW TABLES LIKE ''"):
        parse(text)
    assert "twisted.internet.reactor" not in sys.modules
    gc.freeze()


def _serve_requests():
    """Returns only in a child, with what that is to run."""
    with open(0, closefd=False) as requests:
        for kind, *details in map(json.loads, requests):
            if kind == "poll":
                has_ended, status = os.waitpid(details[0], os.WNOHANG)
                answer = os.waitstatus_to_exitcode(status) if has_ended else None
            elif (answer := os.fork()) == 0:
                return details
            print(json.dumps(answer), flush=True)
    sys.exit()


def _run(arguments, cwd, environment):
    os.chdir(cwd)
    for number, (name, mode) in enumerate([(os.devnull, "r"), ("stdout", "w"), ("stderr", "w")]):
        with open(name, mode) as file:  # noqa: PTH123
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    sys.argv = arguments
    from uniform.cli import main

    main()


if __name__ == "__main__":
    _import_uniform()
    _run(*_serve_requests())
