"""Reading playbooks."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from stat import S_ISREG

from msgspec import Struct

from uniform.grammar import statements as st
from uniform.grammar.definitions import Edits
from uniform.grammar.errors import UniformError
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.scripts import Passage, ScriptSplitter


class PlaybookError(Exception):
    """Its text is the one line to show the user."""


class Step(Struct, frozen=True):
    passage: Passage
    statement: st.Statement
    # What it does to the definitions, if it is about those. The first dry run fills this in.
    edits: Edits | None = None


def read(paths: Iterable[str], started_in: Path | None = None) -> list[Step]:
    """To read them again, give the folder that they were `started_in`, for relative paths."""
    plans, steps = PlanCache(), []
    for passage in (passage for path in paths for passage in _passages(started_in, Path(path))):
        try:
            steps.append(Step(passage, plans.parse(passage.checked_text())))
        except UniformError as refusal:
            raise PlaybookError(passage.blame(refusal)) from None
    return steps


def _passages(started_in: Path | None, path: Path) -> Iterator[Passage]:
    folder, files = started_in or Path(), [path]
    if (folder / path).is_dir():
        files = sorted(path / each.name for each in (folder / path).glob("[!.]*.uniform"))
    if not files:
        raise PlaybookError(f"{path}: this folder has no .uniform files")
    for file in files:
        try:
            # A pipe would now be empty, and so be taken for an edit that removes everything.
            if started_in and not S_ISREG((folder / file).stat().st_mode):
                raise PlaybookError(f"{file}: it is not an ordinary file, so cannot be read again")
            text = (folder / file).read_text("utf-8-sig", errors="surrogateescape")
        except OSError as failure:
            raise PlaybookError(f"{file}: {failure.strerror}") from None
        # An editor empties a file before it writes it, and a full disk can leave it so.
        if started_in and not text:
            raise PlaybookError(f"{file}: it is empty; if that is meant, put a comment in it")
        splitter = ScriptSplitter(str(file))
        yield from splitter.feed(text)
        yield from splitter.finish()
