"""The hooks of PyTorch's global allocator, called from C++ on the host backend."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import gpuctx
import pytest
from gpuctx import _native

MIB = 1 << 20


def build_caller(folder, *flags):
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    source = Path(__file__).with_name("torch_caller.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", *flags, source, "-o", folder / "c.so"], check=True)
    caller, hooks = ctypes.CDLL(str(folder / "c.so")), _native.hooks()
    caller.call.restype = ctypes.c_char_p
    hooks.gx_throw_prepare.restype = ctypes.c_bool
    assert hooks.gx_throw_prepare(ctypes.c_void_p(caller._handle))
    return lambda nbytes, device=0: caller.call(
        hooks.gx_torch_alloc, ctypes.c_size_t(nbytes), device
    ).decode()


@pytest.mark.parametrize(
    ("flag", "thrown"), [("-DWITH_C10", "OutOfMemoryError"), ("-UWITH_C10", "runtime_error")]
)
def test_failures_are_thrown(tmp_path, flag, thrown):
    gpuctx.set_option("device_limit", "64M")
    allocate = build_caller(tmp_path, flag)
    assert allocate(0) == "NULL"
    assert allocate(65 * MIB).startswith(f"{thrown}: CUDA out of memory. gpuctx_")
    assert allocate(MIB, device=9).startswith("runtime_error: gpuctx_")
    assert allocate(32 * MIB) == "an address"


def test_free_record_and_empty_cache():
    gpuctx.set_option("host_devices", 2)
    hooks = _native.hooks()
    stream = ctypes.c_void_p(gpuctx.current_stream().handle)
    address = ctypes.c_void_p(_native.allocate(0, 8 * MIB, stream.value))
    for tensor in (address, None, ctypes.create_string_buffer(64)):
        hooks.gx_torch_record_stream(tensor, stream)
    hooks.gx_torch_free(address, ctypes.c_size_t(8 * MIB), 0, stream)
    gpuctx.sync()
    assert gpuctx.stats(0).live_bytes == 0
    hooks.gx_torch_empty_cache()
    assert gpuctx.stats(0).held_bytes == 0
    assert gpuctx.stats(1).driver_allocations == 0
