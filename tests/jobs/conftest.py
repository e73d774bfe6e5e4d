import pytest

from tests.definitions.service import Service


class Restartable(Service):
    def restarted_after(self, ms=0):
        """A crash, and a start so much later."""
        return Restartable(self.folder, ms=self.ms + ms)


@pytest.fixture
def service(tmp_path):
    return Restartable(tmp_path, "CREATE TABLE t; CREATE TABLE u")
