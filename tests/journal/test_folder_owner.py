"""A data folder knows its playbook."""

import shutil
import subprocess
from argparse import ArgumentParser
from contextlib import chdir

import pytest

from tests.support.process import UNIFORM
from uniform.actors.journal.folder import FolderError
from uniform.grammar.limits import LIMITS
from uniform.grammar.parsing.parser import parse
from uniform.server.folder_owner import FolderOwner
from uniform.server.settings import add_flags, apply_flags


def write(path, text="CREATE TABLE jobs"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_renamed_playbook_is_refused_until_it_is_told_where_its_rows_are(tmp_path):
    def run(*flags):
        done = subprocess.run([UNIFORM, *flags], cwd=tmp_path, capture_output=True, timeout=60)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    write(tmp_path / "svc.uniform", "CREATE TABLE jobs; INSERT INTO jobs (n) VALUES (1)")
    assert run("-c", "svc.uniform")[0] == 0
    (tmp_path / "svc.uniform").unlink()
    write(tmp_path / "new.uniform", "CREATE TABLE jobs; CREATE TABLE more; PEEK n FROM jobs")
    old, new = tmp_path / "uniform-data/svc", tmp_path / "uniform-data/new"
    refusal = (
        f"{old}: this data folder, last used by {tmp_path}/svc.uniform, seems to be that of "
        f"new.uniform; keep its rows with --data-dir {old}, or by renaming it to new, or start "
        f"empty with --data-dir {new}\n"
    )
    assert run("-c", "new.uniform") == (1, "", refusal)
    assert not new.exists()
    assert run("-c", "new.uniform", "--data-dir", old)[:2] == (0, '{"n":1}\n')
    assert {path.stat().st_mode & 0o077 for path in (old, *old.iterdir())} == {0}


@pytest.fixture
def start(monkeypatch):
    """What a service does about its folder. Gives the folder's name, or else the refusal."""
    monkeypatch.setattr(LIMITS, "decoded_bytes", LIMITS.decoded_bytes)

    def start(working_folder, *playbooks, data_dir=None):
        add_flags(parser := ArgumentParser())
        flags = [f"--config={each}" for each in playbooks]
        flags += [f"--data-dir={data_dir}"] if data_dir else []
        with chdir(working_folder):
            settings = apply_flags(parser, parser.parse_args(flags))
            texts = [(working_folder / each).read_text() for each in playbooks]
            owner = FolderOwner(settings, {each.key: each.spec for each in map(parse, texts)})
            try:
                owner.check()
            except FolderError as refusal:
                return str(refusal)
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        (settings.data_dir / "00000001.journal").touch()
        owner.leave_note()
        return settings.data_dir.name

    return start


@pytest.fixture
def project(tmp_path, start):
    write(tmp_path / "project/a/svc.uniform")
    assert start(tmp_path / "project", "a/svc.uniform") == "svc"
    return tmp_path / "project"


def test_two_playbooks_of_one_name_do_not_share_rows(project, start):
    write(project / "b/svc.uniform")
    folder = project / "uniform-data/svc"
    assert start(project, "b/svc.uniform") == (
        f"{folder}: this data folder belongs to {project}/a/svc.uniform, not to b/svc.uniform; "
        f"give b/svc.uniform one of its own with --data-dir PATH, or these rows with "
        f"--data-dir {folder}"
    )
    assert start(project, "b/svc.uniform", data_dir="elsewhere") == "elsewhere"
    assert start(project, "a/svc.uniform") == "svc"
    assert start(project, "b/svc.uniform", data_dir=folder) == "svc"
    assert start(project, "b/svc.uniform") == "svc"
    assert "belongs to" in start(project, "a/svc.uniform")


def test_a_playbook_may_move_but_another_may_not_take_its_place(project, start):
    (project / "a").rename(project / "c")
    write(project / "b/svc.uniform", "CREATE TABLE mail")
    assert "belongs to" in start(project, "b/svc.uniform")
    assert start(project, "c/svc.uniform") == "svc"


def test_the_same_file_may_be_edited_and_spelt_in_any_way(project, start):
    write(project / "a/svc.uniform", "CREATE TABLE other")
    (project / "link").symlink_to("a")
    for spelling in ("./a/../a/svc.uniform", project / "a/svc.uniform", "link/svc.uniform"):
        assert start(project, spelling) == "svc"
    # As a deployment does, which keeps its earlier releases.
    write(project / "release-2/svc.uniform")
    (project / "link").unlink()
    (project / "link").symlink_to("release-2")
    assert start(project, "link/svc.uniform") == "svc"


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_project_may_be_moved_or_copied_whole(project, start, how):
    how(project, other := project.with_name("other"))
    (other / "a/svc.uniform").rename(other / "a/new.uniform")
    assert "seems to be that of a/new.uniform" in start(other, "a/new.uniform")
    (other / "a/new.uniform").rename(other / "a/svc.uniform")
    assert start(other, "a/svc.uniform") == "svc"


def test_the_data_may_move_away_from_a_playbook_that_is_elsewhere(tmp_path, start):
    write(playbook := tmp_path / "etc/svc.uniform")
    (tmp_path / "var/lib").mkdir(parents=True)
    assert start(tmp_path / "var/lib", playbook) == "svc"
    (tmp_path / "var/lib").rename(tmp_path / "srv")
    assert start(tmp_path / "srv", playbook) == "svc"


def test_another_playbook_gets_a_database_of_its_own(project, start):
    write(project / "twin.uniform")
    assert start(project, "twin.uniform") == "twin"
    (project / "a/svc.uniform").unlink()
    write(project / "mail.uniform", "CREATE TABLE mail")
    assert start(project, "mail.uniform") == "mail"


@pytest.mark.parametrize("way_out", ["rename", "start empty", "old folder"])
def test_each_way_out_of_a_renaming(project, start, way_out):
    (project / "a/svc.uniform").rename(project / "new.uniform")
    old, new = project / "uniform-data/svc", project / "uniform-data/new"
    if way_out == "rename":
        old.rename(new)
    else:
        start(project, "new.uniform", data_dir=new if way_out == "start empty" else old)
    if way_out == "old folder":
        # Forgetting the flag later must not give an empty database either.
        assert start(project, "new.uniform").startswith(f"{old}: ")
    else:
        assert start(project, "new.uniform") == "new"


def test_playbooks_in_another_order_are_the_same_service(project, start):
    write(project / "more.uniform", "CREATE TABLE more")
    assert start(project, "a/svc.uniform", "more.uniform") == "svc"
    assert "seems to be" in start(project, "more.uniform", "a/svc.uniform")


@pytest.mark.parametrize("note", [None, b"", b"\xff junk"])
def test_a_folder_without_a_note_goes_to_the_first_playbook(project, start, note):
    path = project / "uniform-data/svc/owner"
    path.unlink() if note is None else path.write_bytes(note)
    write(project / "b/svc.uniform")
    assert start(project, "b/svc.uniform") == "svc"
    assert "belongs to" in start(project, "a/svc.uniform")
