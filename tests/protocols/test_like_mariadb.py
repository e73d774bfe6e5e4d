"""Types, expressions and savepoints, beside a real MariaDB: the same values, or both refuse."""

import random
from decimal import Decimal

import pymysql
import pytest

from tests.support import services

pytestmark = pytest.mark.xdist_group("like_mariadb")

REFUSED = "refused"
NUMBERS = ["0", "1.5", "-2.5", "'7'", "'x'", "''", "127", "128", "-129", "999.995", "1e2", "TRUE"]
BIG = ["2147483648", "9223372036854775807", "18446744073709551615", "18446744073709551616"]
TEXTS = ["''", "'abc'", "'abcd'", "'é😀é'", "12", "1.50", "TRUE", "X'ff'", "X'616263'"]
MOMENTS = ["'2024-02-29'", "'2023-02-29'", "'2024-01-02 03:04:05'", "'2024-12-31 23:59:59.9996'"]
MOMENTS += ["'2024-01-02T03:04:05.12'", "'noon'", "'20240102'", "'2024-01-02 25:00:00'"]
TIMES = ["'09:30:00'", "'9:30'", "'-100:00:00.55'", "'1 2:3:4'", "'839:00:00'", "'1:60:00'", "'x'"]
CASES = {
    **dict.fromkeys(("TINYINT", "INT", "BIGINT", "BIGINT UNSIGNED", "BOOL"), NUMBERS + BIG),
    **dict.fromkeys(("DECIMAL(5, 2)", "NUMERIC", "DOUBLE PRECISION", "DOUBLE(5, 2)"), NUMBERS),
    **dict.fromkeys(("VARCHAR(3)", "CHAR(3)", "TINYTEXT", "VARBINARY(3)", "BLOB"), TEXTS),
    **dict.fromkeys(("DATETIME", "DATETIME(3)", "TIMESTAMP(6) NULL"), MOMENTS),
    "BINARY(3)": ["'abc'", "X'ff0001'", "'abcd'"],
    "VARCHAR(3) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin UNIQUE COMMENT 'c'": ["'a'"],
    "DATE": MOMENTS[:3],
    **dict.fromkeys(("TIME", "TIME(1)"), TIMES),
    "ENUM('abc', 'it''s')": ["'abc'", "'it''s'", "'x'"],
    "INT NOT NULL": ["1"],
    "INT NOT NULL DEFAULT '5'": ["1"],
    "VARCHAR(9) DEFAULT 'a''b\\\\'": ["1"],
    "DECIMAL(5, 2) DEFAULT (1 / 3)": ["1"],
    "BOOL DEFAULT TRUE": ["0"],
    "INT UNIQUE": ["1", "2"],
    "INT AUTO_INCREMENT PRIMARY KEY": ["0", "10", "0", "5", "NULL", "2147483647"],
}
EXPRESSIONS = [
    *("1+1", "1 -1", "2+3*4-1", "(2+3)*-4", "-(1.5)", "7 % 3", "-7 % 3", "1/3", "1.00/3", "8/2/2"),
    *("0.1+0.2", "1 + NULL", "'3' + 4", "1 < 2", "'a' = 'a'", "1 <> 1", "NULL = 1", "1 IS NULL"),
    *("NULL IS NOT NULL", "2 IS TRUE", "NULL IS NOT FALSE", "IF(1 > 2, 'a', 'b')", "NULLIF(1, 1)"),
    *("IFNULL(NULL, 2)", "COALESCE(NULL, NULL, 'c')", "LEAST(3, 1, 2)", "GREATEST('a', 'b')"),
    *("ROUND(2.5)", "ROUND(1.255, 2)", "ROUND(1250, -2)", "CONCAT('a', 1, TRUE)", "UPPER('é')"),
    *("CONCAT('a', NULL)", "CONCAT_WS('-', 'a', NULL, 2)", "LOWER('A')", "TRIM(' a ')", "N'a'"),
    *("LOCATE('b', 'abc')", "CAST('12' AS SIGNED INTEGER)", "CAST(12 AS CHAR)", "_utf8mb4'a'"),
    *("CAST(1.255 AS DECIMAL(5, 2))", "CAST('2024-01-02 03:04:05' AS DATE)", "DATE '2024-01-02'"),
    *("'2024-01-31' + INTERVAL 1 MONTH", "'2024-02-29' - INTERVAL 1 YEAR", "{d '2024-01-02'}"),
    *("'2024-01-31' + INTERVAL 90 MINUTE", "DATE_SUB('2024-01-01 00:00:00', INTERVAL '1' DAY)"),
    *("DATE_ADD('2024-01-01', INTERVAL -5 MICROSECOND)", "FROM_UNIXTIME(86400)"),
    *("UNIX_TIMESTAMP('2024-01-01 00:00:00')", "CONVERT_TZ('2024-01-01', 'Nowhere', '+00:00')"),
    *("CONVERT_TZ('2024-01-01 01:00:00', '+01:00', '-02:30')", "NO_SUCH(1)", "UPPER()"),
]


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with (
        services.mariadb(tmp_path_factory.mktemp("mariadb")) as port,
        pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True) as link,
    ):
        link.query("CREATE DATABASE app CHARACTER SET utf8mb4")
        link.select_db("app")
        # MySQL rounds fractions of a second unasked.
        link.query("SET sql_mode = 'STRICT_ALL_TABLES,TIME_ROUND_FRACTIONAL'")
        yield link


@pytest.fixture
def cursors(server, mariadb):
    both = server.mysql(autocommit=True).cursor(), mariadb.cursor()
    for cursor in both:
        cursor.execute("SET time_zone = '+02:00'")
    return both


def outcome(cursor, *statements):
    try:
        for statement in statements:
            cursor.execute(statement)
    except pymysql.Error:
        return REFUSED
    return cursor.fetchall() if cursor.description else (cursor.rowcount, cursor.lastrowid)


@pytest.mark.parametrize("column", CASES)
def test_a_column_stores_what_mariadbs_does(cursors, column):
    def stored(cursor):
        cursor.execute("DROP TABLE IF EXISTS like_mariadb")
        cursor.execute(f"CREATE TABLE like_mariadb (c {column}) ENGINE=InnoDB COLLATE utf8mb4_bin")
        found = {}
        for at, value in enumerate(["NULL", "DEFAULT", *CASES[column]]):
            answer = outcome(cursor, f"INSERT INTO like_mariadb VALUES ({value})")
            found[at, value] = answer, repr(outcome(cursor, "SELECT c FROM like_mariadb"))
            cursor.execute("DELETE FROM like_mariadb")
        return found

    assert stored(cursors[0]) == stored(cursors[1])


def test_expressions(cursors):
    def spelt(cursor, expression):
        """Outside a declared column a time is text, and a fraction is a double if that is exact."""
        if (rows := outcome(cursor, f"SELECT {expression}")) is REFUSED:
            return REFUSED
        value = rows[0][0]
        return float(value) if isinstance(value, (int, float, Decimal)) else str(value)

    ours, theirs = ({each: spelt(cursor, each) for each in EXPRESSIONS} for cursor in cursors)
    assert ours == theirs


def test_times_compare_as_times(cursors):
    def found(cursor):
        cursor.execute("DROP TABLE IF EXISTS like_mariadb")
        cursor.execute("CREATE TABLE like_mariadb (a DATETIME(3), b TIMESTAMP(3) NULL, c DATE)")
        for moment in ("2024-01-02", "2024-01-02 00:00:00.12", "2024-01-03 01:00:00"):
            cursor.execute("INSERT INTO like_mariadb VALUES (%s, %s, %s)", [moment] * 3)
        tests = ["= '2024-01-02 00:00:00.000'", ">= '2024-01-02T00:00:00.120'", "<= '2024-01-02'"]
        tests += ["IN ('2024-01-02 00:00:00.12')", "NOT BETWEEN '2024-01-02' AND '2024-01-03'"]
        return {
            (name, test): outcome(cursor, f"SELECT COUNT(*) FROM like_mariadb WHERE {name} {test}")
            for name in "abc"
            for test in tests
        }

    assert found(cursors[0]) == found(cursors[1])


@pytest.mark.parametrize("seed", range(5))
def test_savepoints(cursors, seed):
    dice, verbs = (
        random.Random(seed),
        ("SAVEPOINT", "SAVEPOINT", "ROLLBACK TO", "RELEASE SAVEPOINT"),
    )
    script = [
        statement
        for n in range(60)
        for statement in (
            f"INSERT INTO like_mariadb VALUES ({n})",
            f"{dice.choice(verbs)} {dice.choice('abcA')}",
        )
    ]

    def played(cursor):
        cursor.execute("DROP TABLE IF EXISTS like_mariadb")
        cursor.execute("CREATE TABLE like_mariadb (n INT) ENGINE=InnoDB")
        cursor.execute("BEGIN")
        refused = [at for at, each in enumerate(script) if outcome(cursor, each) == REFUSED]
        return refused, outcome(cursor, "COMMIT", "SELECT n FROM like_mariadb")

    refused, rows = played(cursors[1])
    assert (len(refused) > 0, 0 < len(rows) < 60) == (True, True)
    assert played(cursors[0]) == (refused, rows)
