"""The cache of the allocator's builds, with a script for a compiler."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from gpuctx._torch_build import BuildError, build_once

# It writes half of its output, and the rest once its standard input has ended.
COMPILER = """#!/bin/sh
printf half >"$2"
echo run >>"$0.runs"
cat >/dev/null
printf ' and half' >>"$2"
"""
WHOLE = "half and half"
BUILDER = """
import sys
from gpuctx._torch_build import build_once
print("ready", flush=True)
print(build_once("test", b"key", sys.argv[1:]).read_text(), end="")
"""
PATIENCE = 60
TIME_TO_GO_WRONG = 0.5


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    script = tmp_path / "compiler"
    script.write_text(COMPILER)
    script.chmod(0o755)
    script.with_suffix(".runs").touch()
    return script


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


def test_only_another_key_builds_again(compiler, tmp_path):
    first, other, again = (build_once("test", key, [str(compiler)]) for key in (b"a", b"b", b"a"))
    assert first == again != other
    assert runs(compiler) == 2
    assert first.parent == other.parent == tmp_path / "cache/gpuctx"
    assert first.read_text() == other.read_text() == WHOLE


def test_a_missing_compiler_is_named(compiler):
    compiler.unlink()
    with pytest.raises(BuildError, match="set CXX") as caught:
        build_once("test", b"key", [str(compiler)])
    assert str(compiler) in str(caught.value)


def test_a_failure_is_logged_and_not_cached(compiler):
    compiler.write_text(COMPILER + "echo no such header >&2; exit 1")
    with pytest.raises(BuildError, match="the compiler failed") as caught:
        build_once("test", b"key", [str(compiler)])
    log = Path(str(caught.value).split("see ")[-1]).read_text()
    assert str(compiler) in log and "no such header" in log
    compiler.write_text(COMPILER)
    assert build_once("test", b"key", [str(compiler)]).read_text() == WHOLE
    assert runs(compiler) == 2
