"""The cache of the allocator's builds, with a script for a compiler."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from gpuctx import _build_cache
from gpuctx._build_cache import BuildError, build_once

# It writes half of its output, and the rest once its standard input has ended.
COMPILER = """#!/bin/sh
[ "$1" != --version ] || exec cat "$0.version"
printf half >"$2"
echo "$TMPDIR" >>"$0.runs"
cat >/dev/null
printf ' and half' >>"$2"
"""
WHOLE = "half and half"
BUILDER = """
import sys
from gpuctx._build_cache import build_once
print("ready", flush=True)
library = build_once("test", b"key", sys.argv[1:], [], lambda path: open(path, "rb").read())
print(library[:-32].decode(), end="")
"""
PATIENCE = 60
TIME_TO_GO_WRONG = 0.5


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(_build_cache, "_SHARED_FOLDERS", [tmp_path / "shared"])
    script = tmp_path / "compiler"
    script.with_suffix(".version").write_text("1")
    script.write_text(COMPILER)
    script.chmod(0o755)
    script.with_suffix(".runs").touch()
    return script


def read(path):
    return Path(path), Path(path).read_bytes()[:-32].decode()


def build(compiler, key=b"key", load=read):
    path, content = build_once("test", key, [str(compiler)], [], load)
    assert content == WHOLE
    return path


def runs(compiler):
    return len(compiler.with_suffix(".runs").read_text().splitlines())


def await_first_run(compiler):
    deadline = time.monotonic() + PATIENCE
    while not runs(compiler):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_builders(compiler, count):
    """Their compilers stop halfway for as long as the builders' standard input is open."""
    command, pipe = [sys.executable, "-c", BUILDER, compiler], subprocess.PIPE
    builders = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True)
        for _ in range(count)
    ]
    assert [builder.stdout.readline() for builder in builders] == [b"ready\n"] * count
    return builders


def what_they_read(builders):
    for builder in builders:
        builder.stdin.close()
    assert [builder.wait(PATIENCE) for builder in builders] == [0] * len(builders)
    return [builder.stdout.read().decode() for builder in builders]


def test_of_eight_processes_one_builds(compiler):
    builders = start_builders(compiler, 8)
    time.sleep(TIME_TO_GO_WRONG)
    assert what_they_read(builders) == [WHOLE] * 8
    assert runs(compiler) == 1


def test_a_latecomer_does_not_get_a_half_written_file(compiler):
    builders = start_builders(compiler, 1)
    await_first_run(compiler)
    builders += start_builders(compiler, 1)
    time.sleep(TIME_TO_GO_WRONG)
    assert what_they_read(builders) == [WHOLE] * 2


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with_its_compiler"])
def test_a_killed_builder_neither_blocks_nor_poisons_the_next(compiler, kill):
    (victim,) = start_builders(compiler, 1)
    with victim:
        await_first_run(compiler)
        waiting = start_builders(compiler, 1)
        kill(victim.pid, signal.SIGKILL)
        assert what_they_read(waiting) == [WHOLE]
    assert runs(compiler) == 2


def test_only_another_key_or_compiler_builds_again(compiler, tmp_path):
    first, other, again = (build(compiler, key) for key in (b"a", b"b", b"a"))
    assert first == again != other
    assert runs(compiler) == 2
    assert first.parent == other.parent == tmp_path / "cache/gpuctx"
    compiler.with_suffix(".version").write_text("2")
    assert build(compiler, b"a") != first
    assert runs(compiler) == 3


def test_without_a_compiler_what_it_built_still_serves(compiler):
    built = build(compiler)
    compiler.unlink()
    assert build(compiler) == built
    with pytest.raises(BuildError, match="set CXX") as caught:
        build(compiler, b"another")
    assert str(compiler) in str(caught.value)


def test_a_failure_is_logged_and_not_cached(compiler):
    compiler.write_text(COMPILER + "echo no such header >&2; exit 1")
    with pytest.raises(BuildError, match="the compiler failed") as caught:
        build(compiler)
    log = Path(str(caught.value).split("see ")[-1]).read_text()
    assert str(compiler) in log and "no such header" in log
    compiler.write_text(COMPILER)
    build(compiler)
    assert runs(compiler) == 2


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can give a file to another user")
    os.chown(path, 12345, -1)


def link_to_a_copy(path):
    path.symlink_to(path.rename(path.with_name("copy")))


SPOILERS = {
    "group": lambda path: path.chmod(0o775),
    "world": lambda path: path.chmod(0o757),
    "owner": give_away,
}
DAMAGE = {"cut": lambda path: os.truncate(path, 40), "link": link_to_a_copy}


@pytest.mark.parametrize("how", [*SPOILERS, *DAMAGE])
def test_a_spoilt_entry_is_built_anew(compiler, how):
    entry = build(compiler)
    (SPOILERS | DAMAGE)[how](entry)
    assert build(compiler) == build(compiler) == entry
    assert runs(compiler) == 2


@pytest.mark.parametrize("how", SPOILERS)
@pytest.mark.parametrize("level", [0, 1])
def test_a_folder_that_others_can_change_is_not_used(compiler, tmp_path, how, level):
    SPOILERS[how](build(compiler).parents[level])
    assert build(compiler) == build(compiler)
    assert build(compiler).parent == tmp_path / f"gpuctx-{os.geteuid()}"
    assert runs(compiler) == 2


def test_a_loose_umask_spoils_nothing(compiler, tmp_path):
    os.umask(0)
    assert build(compiler) == build(compiler)
    assert build(compiler).parent == tmp_path / "cache/gpuctx" and runs(compiler) == 1


def test_an_entry_that_does_not_load_is_built_anew(compiler):
    def load_only_the_second(path):
        if runs(compiler) < 2:
            raise OSError("undefined symbol")
        return read(path)

    assert build(compiler) == build(compiler, load=load_only_the_second)


def test_a_library_that_never_loads_is_built_once_and_named(compiler):
    def refuse(path):
        raise OSError("undefined symbol")

    with pytest.raises(BuildError, match="undefined symbol"):
        build(compiler, load=refuse)
    assert runs(compiler) == 1


def test_it_is_built_only_where_others_cannot_reach(compiler, tmp_path):
    (tmp_path / "cache").touch()
    for expected in (tmp_path, tmp_path / "shared"):
        folder = build(compiler).parent
        assert folder == expected / f"gpuctx-{os.geteuid()}"
        assert Path(compiler.with_suffix(".runs").read_text().split()[-1]).parent == folder
        folder.chmod(0o777)
    with pytest.raises(BuildError, match="no folder is closed"):
        build(compiler)


def test_a_read_only_cache_serves_what_it_has(compiler, tmp_path, monkeypatch):
    entry, open_path = build(compiler), Path.open

    def open_read_only(path, mode="r", *rest, **options):
        if "w" in mode and entry.parent in path.parents:
            raise OSError(errno.EROFS, "Read-only file system")
        return open_path(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", open_read_only)
    assert build(compiler) == entry
    assert build(compiler, b"another").parent == tmp_path / f"gpuctx-{os.geteuid()}"


def test_a_file_system_may_have_no_locks(compiler, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert build(compiler).parent == tmp_path / "cache/gpuctx"
