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


def read(paths: Iterable[str], started_in: Path | None = None) -> list[tuple[Path, str]]:
    """Each file and its text. To read them again, give the folder that they were `started_in`."""
    return [each for path in paths for each in _files_at(Path(path), started_in)]


def steps_in(files: list[tuple[Path, str]]) -> list[Step]:
    plans, steps = PlanCache(), []
    for file, text in files:
        splitter = ScriptSplitter(str(file))
        for passage in [*splitter.feed(text), *splitter.finish()]:
            try:
                steps.append(Step(passage, plans.parse(passage.checked_text())))
            except UniformError as refusal:
                raise PlaybookError(passage.blame(refusal)) from None
    return steps


def refusal_of_empty(*files: Path) -> PlaybookError:
    """An editor empties a file before it writes it, and a full disk can leave it so."""
    names, each = ", ".join(map(str, files)), "each" if len(files) > 1 else "it"
    return PlaybookError(f"{names}: {each} is empty; if that is meant, put a comment in it")


def _files_at(path: Path, started_in: Path | None) -> Iterator[tuple[Path, str]]:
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
        if started_in and not text:
            raise refusal_of_empty(file)
        yield file, text
