"""Another wall clock for a server process, through libfaketime. Its monotonic clock stays true."""

from pathlib import Path

from tests.support.programs import missing


class WallClock:
    def __init__(self, file):
        found = [*Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")] or missing("faketime")
        self._file, self.seconds_ahead = file, 0
        # Put this in front of a command.
        self.prefix = (
            *("env", f"LD_PRELOAD={found[0]}", f"FAKETIME_TIMESTAMP_FILE={file}"),
            *("FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"),
        )
        self.step(0)

    def step(self, seconds):
        """Takes effect at once, in running processes too."""
        self.seconds_ahead += seconds
        # Renamed into place, so that no process reads it half written.
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{self.seconds_ahead:+}\n")
        draft.replace(self._file)
