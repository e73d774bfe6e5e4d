"""Compiles the modules that every request passes through, with mypyc, as a wheel is built.

Without a C compiler, or if compiling fails, the wheel is plain Python. UNIFORM_COMPILE=no asks for
that, and UNIFORM_COMPILE=yes makes it an error. An editable install is never compiled, since the
result would hide later edits.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        """mypyc reads the types of the libraries that the modules use."""
        return [*self.config["tools"], *self.metadata.core.dependencies] if _is_wanted() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        if version == "editable" or not _is_wanted():
            return
        folder = Path(self._scratch.name)
        if not self._compile_in(folder):
            if _choice() == "yes":
                sys.exit("Uniform could not be compiled.")
            self.app.display_warning("Uniform could not be compiled, and will be plain Python.")
            return
        for library in folder.glob("uniform/**/*.so"):
            build_data["force_include"][str(library)] = str(library.relative_to(folder))
        build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile_in(self, folder: Path) -> bool:
        root = Path(self.root)
        for name in ("uniform", "typings"):
            shutil.copytree(root / name, folder / name)
        shutil.copy(root / "mypyc_setup.py", folder)
        paths = [f"uniform/{module}.py" for module in compiled_modules(root, self.config)]
        return subprocess.call([sys.executable, "mypyc_setup.py", *paths], cwd=folder) == 0


def compiled_modules(root: Path, config: dict[str, Any]) -> list[str]:
    """Those that match a glob in `modules` and none in `exclude`, such as actors/store/lanes."""
    package = root / "uniform"
    paths = _matches(package, config["modules"]) - _matches(package, config["exclude"])
    return sorted(str(path.relative_to(package).with_suffix("")) for path in paths)


def _matches(package: Path, globs: list[str]) -> set[Path]:
    paths = set()
    for glob in globs:
        found = {path for path in package.glob(f"{glob}.py") if path.stem != "__init__"}
        if not found:
            sys.exit(f"pyproject.toml lists {glob!r}, which matches no module")
        paths |= found
    return paths


def _choice() -> str:
    choice = os.environ.get("UNIFORM_COMPILE", "")
    if choice not in ("", "yes", "no"):
        sys.exit(f"UNIFORM_COMPILE must be yes or no, not {choice!r}")
    return choice


def _is_wanted() -> bool:
    if _choice():
        return _choice() == "yes"
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    return shutil.which(compiler.split()[0]) is not None
