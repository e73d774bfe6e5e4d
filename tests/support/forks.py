"""Starts `uniform` by a fork of a process that has already imported it.

Importing takes half a second, and the tests run the command about a thousand times. Each is still a
child of its test, with its own streams, folder and environment, that runs the real main function.
One that is started by a shell, by twistd, on a terminal or with other options is not forked.

Run as a script, this file is the process that forks.
"""

import ctypes
import gc
import json
import os
import runpy
import socket
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

UNIFORM = str(Path(sys.executable).with_name("uniform"))

_SPELLINGS = ([UNIFORM], [sys.executable, "-m", "uniform"], [sys.executable, "-P", "-m", "uniform"])
_ORDINARY_OPTIONS = {"stdin", "stdout", "stderr", "cwd", "env", "text", "encoding", "bufsize"}
# These are read as Python starts, so each setting of them needs a parent of its own.
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")
_PR_SET_CHILD_SUBREAPER = 36

_Popen = subprocess.Popen
_parents = {}
_lock = Lock()


class ForkingPopen(subprocess.Popen):
    """Stands in for `subprocess.Popen`, and is the same for any other command."""

    def __init__(self, args, *more, **options):
        is_ordinary = not more and options.keys() <= _ORDINARY_OPTIONS
        self._call = _uniform_call(args, options.get("env")) if is_ordinary else None
        super().__init__(args, *more, **options)

    def _execute_child(self, *details):
        if self._call is None:
            super()._execute_child(*details)
            return
        folder, ends = details[5] or ".", details[10:16]
        streams = [n if end < 0 else end for n, end in enumerate([ends[0], ends[3], ends[5]])]
        self.pid = _fork(*self._call, str(Path(folder).absolute()), streams)
        self._child_created = True
        self._close_pipe_fds(*ends)


def _uniform_call(args, environment):
    """The arguments and the environment, if the command is Uniform, perhaps behind `env`."""
    words = list(map(str, args)) if isinstance(args, list | tuple) else []
    environment = {k: str(v) for k, v in (environment or os.environ).items()}
    if words[:1] == ["env"]:
        del words[0]
        while "=" in words[0]:
            environment.update([words.pop(0).split("=", 1)])
    for spelling in _SPELLINGS:
        if words[: len(spelling)] == spelling:
            return words[len(spelling) :], environment
    return None


def _fork(arguments, environment, folder, streams):
    role = "shell" if arguments[:1] == ["shell"] else "server"
    key = role, *sorted(each for each in environment.items() if each[0].startswith(_READ_AT_START))
    with _lock:
        if key not in _parents:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                command = [sys.executable, "-P", __file__, role, str(theirs.fileno())]
                quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
                parent = _Popen(command, env=environment, pass_fds=[theirs.fileno()], **quiet)
            _parents[key] = ours, parent
        link, _ = _parents[key]
        # The new process is orphaned at once, and so becomes a child of this one.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(link, [json.dumps([arguments, environment, folder]).encode()], streams)
            pid, _ = int(link.recv(16)), link.recv(16)
            return pid
        finally:
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _import_uniform(role):
    """All but the reactor, whose epoll the forks would share."""
    if role == "shell":
        import_module("uniform.shell.main")
    elif find_spec("uniform.server"):
        import_module("twisted.internet.epollreactor")
        import_module("uniform.server.service")
        # The lexer compiles a pattern for each state that it meets.
        parse = import_module("uniform.grammar.parsing.parser").parse
        for text in ("CREATE SERVER REDIS r ({})", "CREATE TABLE t ({})", "SHOW TABLES LIKE ''"):
            parse(text)
    else:
        # The release, which has no such package.
        import_module("uniform.service")
    assert "twisted.internet.reactor" not in sys.modules
    gc.freeze()


def _serve_requests(link):
    """Returns only in a new process, with what that is to run. Exits when the tests have."""
    while True:
        request, streams, *_ = socket.recv_fds(link, 1 << 20, 3)
        if not request:
            os._exit(0)
        if (between := os.fork()) == 0:
            if (pid := os.fork()) == 0:
                return *json.loads(request), streams
            link.send(b"%d" % pid)
            os._exit(0)
        for stream in streams:
            os.close(stream)
        os.waitpid(between, 0)
        link.send(b"orphaned")


def _run(arguments, environment, folder, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # Python looked at what kind of file these were when it started.
    sys.stdin, sys.stdout = (
        open(old.fileno(), old.mode, -1, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        for old in (sys.stdin, sys.stdout)
    )
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = [UNIFORM, *arguments]
    runpy.run_module("uniform", run_name="__main__")


if __name__ == "__main__":
    _import_uniform(sys.argv[1])
    with socket.socket(fileno=int(sys.argv[2])) as link:
        call = _serve_requests(link)
    _run(*call)
