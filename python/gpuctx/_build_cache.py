"""A cache of compiled libraries, which loads only what no other user can have written.

An entry is a library followed by its own SHA-256, because loading a damaged one can crash. Its name
has a digest of the key, and one of the compiler's version.
"""

import contextlib
import fcntl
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
_SHARED_FOLDERS = ("/var/tmp", "/dev/shm")  # where TMPDIR will not do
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
    names = [f"{home}/gpuctx"] if os.path.isabs(home) else []
    with contextlib.suppress(FileNotFoundError):
        names.append(f"{tempfile.gettempdir()}/gpuctx-{os.geteuid()}")
    names += [f"{folder}/gpuctx-{os.geteuid()}" for folder in _SHARED_FOLDERS]
    return filter(_prepare, (Path(os.path.realpath(name)) for name in names))


def _load_entry(entry: Path, load: Callable[[str], Loaded]) -> Loaded:
    """Raises OSError, as loading does."""
    if not _is_safe(entry):
        raise PermissionError(f"others may have written {entry}")
    data = entry.read_bytes()
    if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
        raise OSError(f"{entry} is damaged")
    return load(str(entry))


def _compile(command: Sequence[str], folder: Path) -> bytes:
    """The compiler's own temporary files go to that folder too."""
    output, environment = folder / "built.so", {**os.environ, "TMPDIR": str(folder)}
    ended = subprocess.run(
        [*command, "-o", output], env=environment, capture_output=True, check=False
    )
    if ended.returncode:
        log = folder.parent / "failure.log"
        log.write_bytes(shlex.join(command).encode() + b"\n" + ended.stderr)
        raise BuildError(f"the compiler failed; see {log}")
    library = output.read_bytes()
    return library + hashlib.sha256(library).digest()


def _store(entry: Path, build: Callable[[Path], bytes]) -> None:
    """Others see all of it or nothing, even where the lock does not hold."""
    with tempfile.TemporaryDirectory(dir=entry.parent) as private:
        unfinished = Path(private, entry.name)
        unfinished.write_bytes(build(Path(private)))
        unfinished.chmod(0o644)
        unfinished.replace(entry)


def _load_or_build(
    entry: Path, build: Callable[[Path], bytes], load: Callable[[str], Loaded]
) -> Loaded:
    with contextlib.suppress(OSError):
        return _load_entry(entry, load)
    with entry.with_suffix(".lock").open("w") as lock:
        # The lock only saves work, so a file system may lack it.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        with contextlib.suppress(OSError):
            return _load_entry(entry, load)
        _store(entry, build)
    return _load_entry(entry, load)


def _load_any(pattern: str, compiler: str, load: Callable[[str], Loaded]) -> Loaded:
    """For an image from which the compiler has been removed."""
    for folder in _folders():
        for entry in folder.glob(pattern):
            with contextlib.suppress(OSError):
                return _load_entry(entry, load)
    raise BuildError(f"there is no C++ compiler `{compiler}`; install one, or set CXX")


def build_once(
    name: str,
    key: bytes,
    compiler: Sequence[str],
    arguments: Sequence[str],
    load: Callable[[str], Loaded],
) -> Loaded:
    """Loads the compiler's output, from a cache if one has it for `key`. Of several processes that
    start together, one builds and the others wait."""
    stem = f"{name}-{_short_digest(key)}"
    try:
        version = subprocess.run([*compiler, "--version"], capture_output=True, check=False).stdout
    except OSError:
        return _load_any(f"{stem}-*.so", compiler[0], load)
    built: list[bytes] = []

    def build(folder: Path) -> bytes:
        if not built:
            built.append(_compile([*compiler, *arguments], folder))
        return built[0]

    reason = "no folder is closed to other users; set XDG_CACHE_HOME to one"
    for folder in _folders():
        try:
            return _load_or_build(folder / f"{stem}-{_short_digest(version)}.so", build, load)
        except OSError as error:
            reason = str(error)
    raise BuildError(reason)
