"""The build backend: compiles the library with a C compiler alone, and packs it into a wheel.

`--config-settings cuda=...` takes a toolkit's directory, 12 or 13 (NVIDIA's packages), or none.
"""

import base64
import hashlib
import io
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from gpuctx_toolkit import PACKAGES, Toolkit, choose, from_packages

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parents[2]
SONAME = "libgpuctx.so.0"
SOURCES = ["pyproject.toml", "abi/*.map", "docs/python.md", "include/**/*.*", "lib/**/*.[ch]"]
SOURCES += ["python/builder/*.py", "python/native/**/*.*", "python/gpuctx/*.*"]

Settings = Mapping[str, str] | None


def _files(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())


def _version() -> str:
    header = (ROOT / "include/gpuctx/types.h").read_text()
    return ".".join(re.findall(r"#define GPUCTX_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header))


def _metadata(extra: list[str]) -> bytes:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    fields = [
        "Metadata-Version: 2.2",
        f"Name: {project['name']}",
        f"Version: {_version()}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        "Description-Content-Type: text/markdown",
        *extra,
    ]
    return "\n".join([*fields, "", ""]).encode() + (ROOT / "docs/python.md").read_bytes()


def _choice(settings: Settings) -> Toolkit | int | None:
    if sys.platform != "linux":
        raise SystemExit("gpuctx: only Linux is supported")
    return choose((settings or {}).get("cuda", "auto"))


def _link(output: Path, sources: list[Path], flags: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    command = [*compiler, "-std=c11", "-D_GNU_SOURCE", "-O2", "-pthread", "-shared", "-fPIC"]
    command += ["-fvisibility=hidden", "-fno-plt", "-fno-semantic-interposition", "-fexceptions"]
    command += ["-Wl,-z,nodelete", "-Wl,-z,defs", f"-I{ROOT / 'include'}", f"-I{ROOT / 'lib'}"]
    command += shlex.split(os.environ.get("CFLAGS", ""))
    try:
        subprocess.run([*command, "-o", output, *sources, *flags], check=True)
    except FileNotFoundError:
        raise SystemExit(f"gpuctx: no C compiler `{compiler[0]}`; install one, or set CC") from None
    except subprocess.CalledProcessError:
        raise SystemExit(f"gpuctx: {output.name} did not compile; see above") from None


def _compile(folder: Path, toolkit: Toolkit | None) -> None:
    # The name and the symbol versions are the installed library's, so either can serve a process.
    flags = [f"-Wl,-soname,{SONAME}", f"-Wl,--version-script={ROOT / 'abi/libgpuctx.map'}"]
    flags += ["-Wl,-Bsymbolic-functions", "-ldl"]
    sources = _files("lib/**/*.c")
    if toolkit:
        flags += ["-DGX_HAVE_CUDA=1", str(toolkit.runtime)]
        flags += [f"-isystem{folder}" for folder in toolkit.includes]
        flags += ["-DGX_HAVE_NVTX=1"] * toolkit.has("nvtx3/nvToolsExtCuda.h")
        flags += ["-DGX_HAVE_NVTX_MEM=1"] * toolkit.has("nvtx3/nvToolsExtMem.h")
        (folder / "cudart.txt").write_text(toolkit.runtime.name)
    else:
        sources = [source for source in sources if source.parent.name != "cuda"]
    _link(folder / SONAME, sources, flags)
    hooks = ["-fexceptions", str(folder / SONAME), "-Wl,--allow-shlib-undefined", "-ldl"]
    # The run path is for auditwheel. A copy of the library that is already loaded comes before it.
    hooks += ["-Wl,-soname,gpuctx-hooks.so", "-Wl,-rpath,$ORIGIN"]
    _link(folder / "hooks.so", _files("python/native/*.c"), hooks)


def _sources() -> dict[str, bytes]:
    """The headers, and what gpuctx/_torch_build.py compiles on the user's machine."""
    places = {
        "include": (ROOT / "include", _files("include/gpuctx/*")),
        "src": (ROOT / "python/native", _files("python/native/*.h", "python/native/torch/*")),
    }
    return {
        f"gpuctx/{place}/{path.relative_to(folder)}": path.read_bytes()
        for place, (folder, paths) in places.items()
        for path in paths
    }


def _record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    choice = _choice(config_settings)
    return PACKAGES[choice] if isinstance(choice, int) else []


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    choice = _choice(config_settings)
    toolkit = from_packages(choice) if isinstance(choice, int) else choice
    with tempfile.TemporaryDirectory() as folder:
        _compile(Path(folder), toolkit)
        paths = [*_files("python/gpuctx/*.py", "python/gpuctx/py.typed"), *Path(folder).iterdir()]
        members = {f"gpuctx/{path.name}": path.read_bytes() for path in sorted(paths)}
    members |= _sources()
    members["gpuctx/__init__.py"] += f'__version__ = "{_version()}"\n'.encode()

    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    info = f"gpuctx-{_version()}.dist-info"
    requires = [f"Requires-Dist: {toolkit.requirement}"] if toolkit else []
    members[f"{info}/METADATA"] = _metadata(requires)
    members[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: gpuctx_build\nRoot-Is-Purelib: false\nTag: {tag}\n"
    ).encode()
    record = "".join(_record_line(name, data) for name, data in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel = f"gpuctx-{_version()}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for name, data in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return wheel


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    top = f"gpuctx-{_version()}"
    with tarfile.open(Path(sdist_directory, f"{top}.tar.gz"), "w:gz") as archive:
        for path in _files(*SOURCES):
            archive.add(path, f"{top}/{path.relative_to(ROOT)}")
        metadata = _metadata(["Dynamic: Requires-Dist"])
        member = tarfile.TarInfo(f"{top}/PKG-INFO")
        member.size = len(metadata)
        archive.addfile(member, io.BytesIO(metadata))
    return f"{top}.tar.gz"
