"""What must hold for the compiled modules to mean what their source says."""

import ast
import os
import tomllib
from importlib import import_module

import pytest
from msgspec import Struct

from hatch_build import compiled_modules
from tests.support.process import IS_COMPILED, ROOT

BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
MODULES = compiled_modules(ROOT, BUILD["targets"]["wheel"]["hooks"]["custom"])


def test_the_tests_and_their_server_run_the_build_that_was_asked_for(server):
    is_wanted = os.environ.get("UNIFORM_COMPILE") == "yes"
    assert server.figure("Compiled") == IS_COMPILED == is_wanted


@pytest.mark.parametrize("path", MODULES)
def test_a_compiled_module_defines_no_struct(path):
    """mypyc would drop its options, such as frozen and rename, and the types of its fields."""
    module = import_module(f"uniform.{path.replace('/', '.')}")
    assert module.__file__.endswith(".so") == IS_COMPILED
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    own = [each for each in classes if each.__module__ == module.__name__]
    assert [each for each in own if issubclass(each, Struct)] == []


def test_modules_are_listed_by_globs(tmp_path):
    (tmp_path / "uniform/a").mkdir(parents=True)
    for name in ("a/__init__", "a/one", "a/two", "a/shapes", "listed", "unlisted"):
        (tmp_path / f"uniform/{name}.py").touch()
    config = {"modules": ["a/*", "a/one", "listed"], "exclude": ["*/shapes"]}
    assert compiled_modules(tmp_path, config) == ["a/one", "a/two", "listed"]
    for key in config:
        with pytest.raises(SystemExit, match="'a/renamed', which matches no module"):
            compiled_modules(tmp_path, config | {key: ["a/renamed"]})


@pytest.mark.parametrize("path", MODULES)
def test_a_compiled_module_awaits_nothing_in_a_finally_block(path):
    """While it is suspended, mypyc leaves its exception for another coroutine to raise."""
    tree = ast.parse((ROOT / f"{path}.py").read_text())
    blocks = [part for node in ast.walk(tree) for part in getattr(node, "finalbody", ())]
    assert not [node for part in blocks for node in ast.walk(part) if isinstance(node, ast.Await)]
