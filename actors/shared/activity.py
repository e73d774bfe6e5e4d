"""What the database is in the middle of."""


class Activity:
    def __init__(self) -> None:
        # Its playbook is running, and no client has been let in. A playbook is not held to the
        # limits on memory and disk, or there would be no way to start and drain a large backlog.
        self.is_starting = False
        self.is_stopping = False
        # The tables that are in the middle of a long job.
        self.busy_tables: set[str] = set()
