"""Where statements end in a playbook or on standard input."""

import pytest

from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.scripts import ScriptSplitter, split_at_semicolons

CASES = {
    "semicolons": ["PING", ";", "LLEN t", ";;"],
    "a new statement on the next line": ["CREATE TABLE t", "\n", "RPOP t", "\n  ", "LLEN t"],
    "an options block": ['CREATE TABLE t ({\n"Size": 1\n})', " -- one\n", "nonsense"],
    "WHERE on the next line": ["SELECT * FROM t\nWHERE a = 1\n\nLIMIT 1", "\n", "PING"],
    "a keyword that must continue": ["EXPLAIN\nSELECT a,\nversion FROM t WHERE\nSLEEP(1) > 0"],
    "inside brackets": ["INSERT INTO t (a,\nshow) VALUES (1, 2)"],
    "inside quotes": ["RPUSH t 'a;\nPING\n'", "\n", 'RPUSH `a;b` "it\'s"'],
    "comments": ["", "-- a; 'b\n# c\n// d\n/* e;\nPING */ ", "LLEN t /* ; */", ";"],
    "metadata alone": ['/* METADATA ({"a": "*/;"}); */', "\n", "SHOW METADATA"],
    "metadata in front": ['/* METADATA ({"a": 1}); */ SELECT *\nFROM t'],
    "after an error": ["SELECT FROM WHERE =", "\n", "PING"],
    "a refused statement": ["SELECT * FROM t", "\n", "UPDATE t SET a = 1"],
    "a lock clause": ["SELECT * FROM t\nLOCK IN SHARE MODE LIMIT 1"],
    "an unclosed quote": ["PING", ";", "RPUSH t 'a\nPING"],
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("parts", CASES.values(), ids=CASES)
def test_statements_end_in_the_same_places_however_the_text_arrives(parts, size):
    text, splitter = "".join(parts), ScriptSplitter("x")
    passages = [p for at in range(0, len(text), size) for p in splitter.feed(text[at : at + size])]
    passages += splitter.finish()
    found = [passage.text.removesuffix(" -- one") for passage in passages]
    assert found == [part for part in parts[::2] if part]


def test_a_statement_that_nothing_could_extend_runs_at_the_end_of_its_line():
    splitter = ScriptSplitter("x")
    assert [passage.text for passage in splitter.feed("LLEN t\n")] == ["LLEN t"]
    assert list(splitter.feed("SELECT * FROM t\n")) == []


def test_a_passage_knows_its_place():
    passages = ScriptSplitter("x").feed("/* a\nb */ PING;  LLEN t;\n\tPING;\n")
    assert [(each.line, each.column) for each in passages] == [(2, 6), (2, 13), (3, 2)]


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("LLEN a; LLEN b; -- done", ["LLEN a", "LLEN b"]),
        ("RPUSH t ';' ;", ["RPUSH t ';' "]),
        ('/* METADATA ({"a": 1}); */ PING', ['/* METADATA ({"a": 1}); */ PING']),
    ],
)
def test_a_query_splits_at_semicolons_alone(text, pieces):
    assert list(split_at_semicolons(text)) == pieces


@pytest.mark.parametrize("opening", ["", "/* METADATA ({", "/* METADATA ({'", "/*!"])
@pytest.mark.parametrize("filler", ["1", "\\'", "/* ", "(", "/* METADATA ({"])
def test_no_text_is_scanned_again_and_again(opening, filler):
    """Rescanning would take far longer than the suite's timeout."""
    text = f"PING; {opening}{filler * 300_000}a"
    assert next(ScriptSplitter("x").feed(text + "\n")).text == "PING"
    ping, broken = split_at_semicolons(text)
    assert ping == "PING"
    with pytest.raises(UniformError):
        PlanCache().parse(broken)
