"""Transactions and UPDATEs that meet a hang-up, an ALTER or a pop that was put back."""

import pytest

from tests.support.local import Job
from uniform.grammar.errors import UniformError
from uniform.grammar.options.servers import MysqlOptions


@pytest.mark.parametrize("pops_in_time", [True, False])
def test_a_pipeline_whose_client_has_gone_is_not_half_committed(service, pops_in_time):
    service.push("t", {"n": 1})
    service.run("BEGIN")
    if pops_in_time:
        service.run("SELECT n FROM t")
    service.session.abandon()
    if not pops_in_time:
        with pytest.raises(UniformError):
            service.run("SELECT n FROM t")
    service.run("INSERT INTO u (n) VALUES (9)")
    with pytest.raises(UniformError, match="rolled back"):
        service.run("COMMIT")
    assert [len(service.start(f"PEEK {table}").value) for table in "tu"] == [1, 0]


def test_turning_implicit_transactions_off_reaches_an_idle_client(service):
    service.session.configure(MysqlOptions(implicit_transactions=True))
    service.run("SET autocommit = 0")
    service.session.configure(MysqlOptions())
    service.run("INSERT INTO u (n) VALUES (9)")
    assert len(service.start("PEEK u").value) == 1


def test_a_savepoints_name_has_no_case(service):
    service.run("BEGIN", "SAVEPOINT a", "INSERT INTO u (n) VALUES (9)", "ROLLBACK TO A", "COMMIT")
    assert service.run("PEEK u") == []


def test_a_row_that_repeats_a_unique_key_is_not_lost_by_rescheduling(service):
    service.run("CREATE INDEX i ({Table: 't', Key: 'n', Unique: true})")
    service.push("t", {"n": 1})
    mailbox = service.session.mailbox
    mailbox.taken = []
    service.run("SELECT * FROM t")
    [taken] = mailbox.taken
    service.push("t", {"n": 1})
    Job(service.session, mailbox.put_back(taken, taken.extents))
    service.advance()
    with pytest.raises(UniformError, match="Duplicate key"):
        service.run("UPDATE t SET u_priority = 1")
    assert service.column("PEEK t") == [1, 1]


def test_a_sealed_column_is_not_set_along_with_its_source(service):
    service.run("CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'card', EncryptKey: 'k'})")
    service.push("u", {"n": 1})
    with pytest.raises(UniformError, match="cannot set card"):
        service.run("UPDATE u SET u_source = 't', card = '4111'")


def test_a_dead_letter_with_a_sealed_column_keeps_its_source(service):
    service.run("CREATE PROC ENCRYPT_WRITE e ({Src: 't', EncryptFields: 'card', EncryptKey: 'k'})")
    service.push("u", {"n": 1, "u_source": "t", "card": "sealed"}, {"n": 2, "u_source": "t"})
    with pytest.raises(UniformError, match=r"cannot set u_source, as proc e .* card"):
        service.run("UPDATE u SET u_source = 'elsewhere'")
    assert service.run("UPDATE u SET u_source = 'elsewhere' WHERE n = 2") == 1
    assert service.run("UPDATE u SET u_source = 't' WHERE n = 1") == 1
    assert service.column("PEEK u", "u_source") == ["t", "elsewhere"]
