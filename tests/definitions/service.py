"""A service with a playbook and a data folder, in the test's own process."""

from twisted.internet import defer

from tests.support.local import Job, Local
from uniform.actors.journal.folder import Folder
from uniform.actors.journal.folder_log import Storage
from uniform.grammar.errors import UniformError
from uniform.protocols.sinks.registry import Streams
from uniform.server.dry_run import DryRun
from uniform.server.reloader import Reloader, apply_playbook
from uniform.server.runner import run_planned
from uniform.server.start_plan import plan_start


class Service(Local):
    """To make another on the same folder is to crash this one."""

    def __init__(self, folder, playbook=None, ms=0):
        self.folder, self._path = folder, folder / "p.uniform"
        (folder / "data").mkdir(exist_ok=True)
        fakes = DryRun(Streams(None, None))
        self.new_server, self.bind = fakes.new_server, fakes.bind
        super().__init__(Storage.open(Folder(folder / "data")), ms, restores=False)
        self.edit(playbook)
        self.printed = []
        self.context.activity.is_starting = True
        for step in plan_start(self._load(), self.context.specs):
            job = Job(self.session, run_planned(self.session, step.statement))
            self.advance()
            while not job.done:
                self.advance(100)
            self.printed += [] if job.value is None else [job.value]
        self.context.activity.is_starting = False
        Reloader(self.context, lambda: defer.execute(self._load), apply_playbook).allow()

    def _load(self):
        return DryRun(Streams(None, None)).load([self._path.name], self.folder)

    def edit(self, playbook):
        if playbook is not None:
            self._path.write_text(f"{playbook}\n")

    def restarted(self, playbook=None):
        return Service(self.folder, playbook)

    def reloaded(self, playbook=None):
        self.edit(playbook)
        self.run("RELOAD")
        return self

    def diff(self, playbook=None):
        self.edit(playbook)
        return [" ".join(row.values()).strip() for row in self.run("EXPLAIN RELOAD")]

    def actor_of_catalog(self):
        return self.context.base.cells[self.context.catalog.addressDetails].actor

    def names(self, topic):
        return self.column(f"SHOW {topic}", "Name")

    def lets_in(self, name, password):
        """With login off, anyone gets in."""
        session = self.new_session()
        session.grant = self.context.users.guest(True, "")
        try:
            session.log_in(name, password.encode(), str.encode)
        except UniformError:
            return False
        return not session.grant.is_locked

    @property
    def on_disk(self):
        return {path.name: path.read_bytes() for path in (self.folder / "data").iterdir()}

    @property
    def logged(self):
        return [f"{note.source}: {note.text}" for note in self.notes]
