"""Awkward values in every function, operator and column type: each is answered or refused."""

from random import Random

from tests.fuzz.targets import values
from uniform.grammar.functions import FUNCTIONS, UNITS

AWKWARD = [
    *("NULL", "TRUE", "0", "-1", "1.5", "1e308", "1e999999999", "1e-999999999", "9" * 70, "''"),
    *("'x'", "'1e400'", "X'ff'", "'\\0'", "'0001-01-01'", "'9999-12-31 23:59:59.9999999'", "'UTC'"),
    *(
        "'0001-01-01T00:00+14:00'",
        "'838:59:59.9'",
        "'-0:0'",
        "'[1e999]'",
        "'null'",
        "'\"\\\\ud800\"'",
    ),
    *("JSON_ARRAY(1)", "JSON_OBJECT()", "NOW()", "@v", "'../x'", "'+14:00'", "'char(0)'", "'int('"),
]
NAMES = [*FUNCTIONS, "NOW", "UNIX_TIMESTAMP", "DATE_ADD", "INTERVAL"]
TYPES = ["SIGNED", "DECIMAL(65, 30)", "DOUBLE", "JSON", "TIME(6)", "DATE", "BINARY(1)", "TIMESTAMP"]


def test_none_is_an_internal_error():
    pick = Random(1).choice
    for _ in range(500):
        first, second, third = (pick(AWKWARD) for _ in range(3))
        arguments = ", ".join([first, second, third][: pick((1, 2, 3))])
        expression = pick(
            [
                f"{pick(NAMES)}({arguments})",
                f"{pick(NAMES)}({arguments})",
                f"{first} {pick('+-*/%<=')} {second}",
                f"{first} {pick('+-')} INTERVAL {pick(AWKWARD[:12])} {pick(UNITS)}",
                f"CAST({first} AS {pick(TYPES)})",
                first,
            ]
        )
        values(f"INSERT t SET {pick('iabcdefghjz')} = {expression}".encode())
        values(f"SELECT {expression} FROM information_schema.schemata".encode())
