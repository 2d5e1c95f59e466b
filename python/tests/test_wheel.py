"""What the installed wheel must be like, whether or not it has been through auditwheel."""

import ctypes
import importlib.metadata
import shutil
import subprocess
from pathlib import Path

import gpuctx
import pytest
from gpuctx import _loader, _native

RUNTIME_NAME = _loader.PACKAGE / "cudart.txt"


def mapped(name):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {Path(line.split(maxsplit=5)[-1]) for line in lines if f"/{name}" in line}


def test_the_version_is_the_librarys_and_needs_no_library():
    assert gpuctx.__version__ == importlib.metadata.version("gpuctx")
    assert not mapped("libgpuctx") | mapped("libcudart")
    assert gpuctx.__version__ == gpuctx.version()


def test_no_other_library_is_bundled():
    libraries = {file.name for file in importlib.metadata.files("gpuctx") if ".so" in file.suffixes}
    assert libraries == {_loader.SONAME, _loader.HOOKS}


@pytest.mark.skipif(not RUNTIME_NAME.exists(), reason="built with cuda=none")
def test_the_runtime_is_that_of_nvidias_package():
    (requirement,) = importlib.metadata.requires("gpuctx")
    files = importlib.metadata.files(requirement.split("==")[0])
    (runtime,) = (file.locate() for file in files if file.name == RUNTIME_NAME.read_text())
    library = _native.library()
    assert mapped("libcudart") == {runtime.resolve()}
    # Only a library that the runtime is a dependency of finds its symbols.
    addresses = {
        ctypes.cast(handle.cudaMalloc, ctypes.c_void_p).value
        for handle in (library, ctypes.CDLL(runtime))
    }
    assert len(addresses) == 1


def test_the_hooks_use_the_processs_copy_rather_than_the_one_beside_them(tmp_path):
    if RUNTIME_NAME.exists():
        _loader._load_runtime(RUNTIME_NAME.read_text())
    copy = tmp_path / "libgpuctx.so.0.0.0"
    ctypes.CDLL(shutil.copy(_loader.PACKAGE / _loader.SONAME, copy))
    _native.hooks()
    assert mapped("libgpuctx") == {copy}


EXTENSION = """
#include <gpuctx/gpuctx.h>
int allocate(void) { return gpuctx_malloc_async(0, 4096, &(void *){0}); }
"""


def test_an_extension_builds_against_the_wheel_and_shares_its_pool(tmp_path):
    include, built = Path(gpuctx.get_include()), tmp_path / "extension.so"
    ours = Path(__file__).parents[2] / "include/gpuctx"
    assert {each.name for each in (include / "gpuctx").iterdir()} >= {
        each.name for each in ours.iterdir()
    }
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", built, f"-I{include}"]
    command += [f"-L{include.parent}", "-l:libgpuctx.so.0"]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    gpuctx.version()
    assert ctypes.CDLL(built).allocate() == 0
    assert gpuctx.stats(0).live_bytes == 4096


@pytest.mark.gpu("cupy")
def test_a_raw_kernel_builds_against_the_wheel():
    import cupy

    source = """
    #include <gpuctx/device.cuh>
    extern "C" __global__ void minor(int *found) { *found = GPUCTX_VERSION_MINOR; }"""
    found = cupy.zeros(1, "int32")
    cupy.RawKernel(source, "minor", options=(f"-I{gpuctx.get_include()}",))((1,), (1,), (found,))
    assert found.item() == int(gpuctx.__version__.split(".")[1])
