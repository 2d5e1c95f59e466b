"""A cache of compiled libraries, which loads only what no other user can have written.

An entry is a library followed by its own SHA-256, because loading a damaged one can crash. Its name
has a digest of the key, and one of the compiler's version.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import shlex
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

Loaded = TypeVar("Loaded")

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_DIGEST_BYTES = hashlib.sha256().digest_size


class BuildError(Exception):
    """Its text completes the sentence "The allocator could not be built: ..."."""


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _is_safe(path: Path, may_be_sticky: bool = False) -> bool:
    """In a sticky folder others can add files, but not replace ours."""
    status = path.lstat()
    is_closed = not status.st_mode & _OTHERS_WRITE
    is_sticky = may_be_sticky and bool(status.st_mode & stat.S_ISVTX)
    return status.st_uid in (0, os.geteuid()) and (is_closed or is_sticky)


def _prepare(folder: Path) -> bool:
    """Whether it is there, and nobody else can change it or the way to it."""
    with contextlib.suppress(OSError):
        for each in reversed([folder, *folder.parents]):
            if not each.exists():
                each.mkdir(0o755, exist_ok=True)
        return _is_safe(folder) and all(_is_safe(each, True) for each in folder.parents)
    return False


def _folders() -> Iterator[Path]:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(home) and _prepare(folder := Path(os.path.realpath(f"{home}/gpuctx"))):
        yield folder
    temporary = Path(os.path.realpath(tempfile.gettempdir()))
    if _prepare(folder := temporary / f"gpuctx-{os.geteuid()}"):
        yield folder


def _load_entry(entry: Path, load: Callable[[str], Loaded]) -> Loaded:
    """Raises OSError, as loading does."""
    if not _is_safe(entry):
        raise PermissionError(f"others may have written {entry}")
    data = entry.read_bytes()
    if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
        raise OSError(f"{entry} is damaged")
    return load(str(entry))


def _store(entry: Path, data: bytes) -> None:
    """Others see all of it or nothing, even where the lock does not hold."""
    with tempfile.TemporaryDirectory(dir=entry.parent) as private:
        unfinished = Path(private, entry.name)
        unfinished.write_bytes(data)
        unfinished.chmod(0o644)
        unfinished.replace(entry)


def _compile(command: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "built.so")
        ended = subprocess.run([*command, "-o", output], capture_output=True, check=False)
        if not ended.returncode:
            library = output.read_bytes()
            return library + hashlib.sha256(library).digest()
    with tempfile.NamedTemporaryFile(prefix="gpuctx-", suffix=".log", delete=False) as log:
        log.write(shlex.join(command).encode() + b"\n" + ended.stderr)
    raise BuildError(f"the compiler failed; see {log.name}")


def _load_or_build(
    entry: Path, build: Callable[[], bytes], load: Callable[[str], Loaded]
) -> Loaded:
    with contextlib.suppress(OSError):
        return _load_entry(entry, load)
    with entry.with_suffix(".lock").open("w") as lock:
        # The lock only saves work, so a file system may lack it.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        with contextlib.suppress(OSError):
            return _load_entry(entry, load)
        _store(entry, build())
    return _load_entry(entry, load)


def _load_any(pattern: str, compiler: str, load: Callable[[str], Loaded]) -> Loaded:
    """For an image from which the compiler has been removed."""
    for folder in _folders():
        for entry in folder.glob(pattern):
            with contextlib.suppress(OSError):
                return _load_entry(entry, load)
    raise BuildError(f"there is no C++ compiler `{compiler}`; install one, or set CXX")


def _find_or_build(
    stem: str, compiler: Sequence[str], arguments: Sequence[str], load: Callable[[str], Loaded]
) -> Loaded:
    try:
        version = subprocess.run([*compiler, "--version"], capture_output=True, check=False).stdout
    except OSError:
        return _load_any(f"{stem}-*.so", compiler[0], load)
    name = f"{stem}-{_short_digest(version)}.so"
    build = functools.cache(lambda: _compile([*compiler, *arguments]))
    for folder in _folders():
        with contextlib.suppress(OSError):
            return _load_or_build(folder / name, build, load)
    with tempfile.TemporaryDirectory() as private:
        _store(Path(private, name), build())
        return load(str(Path(private, name)))


def build_once(
    name: str,
    key: bytes,
    compiler: Sequence[str],
    arguments: Sequence[str],
    load: Callable[[str], Loaded],
) -> Loaded:
    """Loads the compiler's output, from a cache if one has it for `key`. Of several processes that
    start together, one builds and the others wait."""
    try:
        return _find_or_build(f"{name}-{_short_digest(key)}", compiler, arguments, load)
    except OSError as error:
        raise BuildError(str(error)) from error
