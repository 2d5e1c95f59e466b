"""The package on the host backend."""

import ctypes
import gc
import importlib.metadata
import shutil
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuctx
import pytest
from gpuctx import _loader, _native
from gpuctx._block import Block, lease_of
from host_support import DEFAULT_STREAM, MIB, stream_of_c_code, stream_of_no_context


def mapped_libraries():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in lines if "/libgpuctx.so" in line}


def on_new_thread(function):
    """pthread_join, unlike Thread.join, waits until the thread's context is released."""
    libc, thread, results = ctypes.CDLL(None), ctypes.c_ulong(), []
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: results.append(function()))
    assert libc.pthread_create(ctypes.byref(thread), None, body, None) == 0
    assert libc.pthread_join(thread, None) == 0
    return results[0]


def test_import_loads_nothing_and_versions_agree():
    assert not mapped_libraries()
    assert gpuctx.version() == importlib.metadata.version("gpuctx")
    assert mapped_libraries() == {str(_loader.PACKAGE.resolve() / _loader.SONAME)}
    assert (_loader.PACKAGE / "py.typed").exists()


def test_a_copy_that_is_already_loaded_is_shared(tmp_path):
    if (needed := _loader.PACKAGE / "cudart.txt").exists():
        _loader._load_runtime(needed.read_text())
    copy = shutil.copy(_loader.PACKAGE / _loader.SONAME, tmp_path / "libgpuctx.so.0.0.0")
    c_code, address = ctypes.CDLL(copy), ctypes.c_void_p()
    assert c_code.gpuctx_malloc_async(None, ctypes.c_size_t(8 * MIB), ctypes.byref(address)) == 0
    assert gpuctx.stats().live_bytes == 8 * MIB
    assert gpuctx.current_stream().handle
    assert mapped_libraries() == {str(copy)}


def test_c_code_that_is_loaded_later_shares_the_heap():
    block = Block(0, DEFAULT_STREAM, 8 * MIB)
    address, block.address = ctypes.c_void_p(block.address), 0
    assert ctypes.CDLL(_loader.SONAME).gpuctx_free_async(None, address) == 0
    assert gpuctx.stats().live_bytes == 0


def test_a_missing_runtime_is_named():
    with pytest.raises(gpuctx.Error, match="libcudart.so.99"):
        _loader._load_runtime("libcudart.so.99")


def test_options_and_errors():
    gpuctx.set_option("host_devices", 3)
    assert (gpuctx.get_option("host_devices"), gpuctx.device_count()) == ("3", 3)
    assert gpuctx.backend() == "host"
    with pytest.raises(gpuctx.Error, match="device_limit") as caught:
        gpuctx.set_option("device_limit", "plenty")
    assert caught.value.status == "GPUCTX_ERR_INVALID"
    with pytest.raises(gpuctx.Error):
        gpuctx.stats(3)
    for wrapped in (lambda: gpuctx.stats(1 << 32), lambda: gpuctx.trim(0, -1)):
        with pytest.raises(ValueError):
            wrapped()
    with pytest.raises(ValueError, match="NUL"):
        gpuctx.set_label("a\0b")


def test_stats_trim_and_report():
    gpuctx.set_option("host_devices", 2)
    gpuctx.set_device(1)
    gpuctx.set_label('the "main" thread')
    block = Block(1, DEFAULT_STREAM, 64 * MIB)
    assert (gpuctx.stats().live_bytes, gpuctx.stats(0).live_bytes) == (64 * MIB, 0)
    del block
    gpuctx.trim()
    after = gpuctx.stats(1)
    assert (after.live_bytes, after.live_peak) == (0, 64 * MIB)
    assert after.held_peak >= 64 * MIB and after.driver_allocations > 0
    assert "main" in gpuctx.report()
    assert repr('the "main" thread') in repr(gpuctx.report_data())


def test_available_bytes_and_new_peaks():
    gpuctx.set_option("host_devices", 2)
    gpuctx.set_option("device_limit", "64M")
    gpuctx.set_device(1)
    kept = Block(1, DEFAULT_STREAM, 4 * MIB)
    assert (gpuctx.available(), gpuctx.available(0)) == (60 * MIB, 64 * MIB)
    Block(1, DEFAULT_STREAM, gpuctx.available())
    gpuctx.reset_peaks(0)
    assert (gpuctx.available(), gpuctx.stats().live_peak) == (60 * MIB, 64 * MIB)
    gpuctx.reset_peaks()
    assert gpuctx.stats().live_peak == 4 * MIB
    del kept


@pytest.mark.parametrize("stream", [None, 0])
def test_out_of_memory_is_an_exception(stream):
    gpuctx.set_option("device_limit", "64M")
    for nbytes in (65 * MIB, 1 << 45):
        with pytest.raises(MemoryError) as caught:
            _native.allocate(0, nbytes, stream)
        assert isinstance(caught.value, gpuctx.OutOfMemoryError)
    with pytest.raises(gpuctx.Error, match="overflows"):
        _native.allocate(0, (1 << 64) + 8, stream)
    assert _native.allocate(0, 32 * MIB, stream)


def test_garbage_is_collected_before_out_of_memory():
    gpuctx.set_option("device_limit", "64M")
    gc.disable()
    block = Block(0, DEFAULT_STREAM, 48 * MIB)
    block.cycle = block
    del block
    assert Block(0, DEFAULT_STREAM, 48 * MIB).address


def test_a_block_of_a_per_thread_stream_can_be_freed_on_another_thread():
    block = on_new_thread(lambda: Block(0, types.SimpleNamespace(ptr=2), 8 * MIB))
    del block
    assert gpuctx.stats(0).live_bytes == 0


def test_an_older_block_that_goes_during_a_capture_lives_as_long_as_the_graph():
    library, context, graph = _native.library(), _native.current_context(), ctypes.c_void_p()
    stream = types.SimpleNamespace(ptr=gpuctx.current_stream().handle)
    blocks = [Block(0, stream, 64 * MIB) for _ in range(2)]
    addresses = {block.address for block in blocks}
    _native.check(library.gpuctx_graph_begin(context))
    blocks.clear()
    assert Block(0, stream, 64 * MIB).address not in addresses
    _native.check(library.gpuctx_graph_end(context, ctypes.byref(graph)))
    gpuctx.sync()
    gpuctx.trim()
    assert gpuctx.stats().held_bytes >= 192 * MIB
    _native.check(library.gpuctx_graph_destroy(graph))
    deadline = time.monotonic() + 10
    while gpuctx.stats().held_bytes >= 64 * MIB and time.monotonic() < deadline:
        gpuctx.trim()
    assert gpuctx.stats().held_bytes < 64 * MIB


def test_blocks_of_an_external_stream_wait_for_its_next_request():
    stream, _ = stream_of_c_code()
    for _ in range(10):
        Block(0, stream, 8 * MIB)
        assert gpuctx.stats(0).live_bytes == 8 * MIB


def test_a_parked_block_serves_a_request_of_its_size_and_the_others_are_freed():
    gpuctx.set_option("idle_age", "none")
    stream = stream_of_no_context()
    blocks = [Block(0, stream, size * MIB) for size in (2, 8, 8, 4)]
    newest_that_fits = blocks[2].address
    while blocks:
        del blocks[0]
    block = Block(0, stream, 8 * MIB)
    assert (block.address, gpuctx.stats(0).live_bytes) == (newest_that_fits, 8 * MIB)


def test_only_a_block_parked_during_a_capture_lives_as_long_as_the_graph():
    library, hooks, context = _native.library(), _native.hooks(), _native.current_context()
    capturing, (side, _) = gpuctx.current_stream().handle, stream_of_c_code()
    before, during = Block(0, side, 256 * MIB), Block(0, side, 64 * MIB)
    del before
    _native.check(library.gpuctx_graph_begin(context))
    hooks.gx_leases_count_capture(1)
    del during
    hooks.gx_leases_keep_for_graph(capturing)
    _native.check(library.gpuctx_graph_end(context, ctypes.byref(ctypes.c_void_p())))
    hooks.gx_leases_count_capture(-1)
    gpuctx.trim(0)
    assert 64 * MIB <= gpuctx.stats(0).held_bytes < 256 * MIB


def test_a_request_waits_for_what_another_thread_is_reclaiming():
    gpuctx.set_option("device_limit", "64M")
    Block(0, stream_of_c_code()[0], 60 * MIB)
    busy = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(0.5))
    _native.check(_native.library().gpuctx_launch_host(_native.current_context(), busy, None))
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda _: _native.allocate(0, 16 * MIB), range(2)))


def test_blocks_of_a_destroyed_external_stream_come_back():
    gpuctx.set_option("device_limit", "64M")
    for _ in range(10):
        stream, destroy = stream_of_c_code()
        blocks = [Block(0, stream, 12 * MIB) for _ in range(4)]
        assert destroy() == 0
        del blocks
    gpuctx.trim(0)
    assert gpuctx.stats(0).held_bytes == 0


def test_c_code_gets_parked_blocks_unless_a_framework_captures():
    gpuctx.set_option("device_limit", "64M")
    Block(0, stream_of_c_code()[0], 48 * MIB)
    _native.hooks().gx_leases_count_capture(1)
    with pytest.raises(gpuctx.OutOfMemoryError):
        _native.allocate(0, 48 * MIB)
    _native.hooks().gx_leases_count_capture(-1)
    assert _native.allocate(0, 48 * MIB)


def test_a_block_is_freed_at_once_after_its_lease_is_revoked():
    stream, destroy = stream_of_c_code()
    lease_of(stream, lasting=True)
    block = Block(0, stream, 8 * MIB)
    assert _native.hooks().gx_lease_revoke(stream.ptr) == destroy() == 0
    del stream, block
    assert gpuctx.stats(0).live_bytes == 0


def test_the_stream_is_the_contexts():
    stream, handle = gpuctx.current_stream(), ctypes.c_void_p()
    _native.library().gpuctx_exec_stream(_native.current_context(), ctypes.byref(handle))
    assert stream == gpuctx.current_stream() == gpuctx.Stream(handle.value, 0)
    assert stream.__cuda_stream__() == (0, handle.value)
    assert on_new_thread(gpuctx.current_stream) != stream
    gpuctx.sync()


def test_a_lent_stream_outlives_its_thread_and_serves_the_next():
    gpuctx.set_option("stream_cache", 0)
    stream = on_new_thread(gpuctx.current_stream)
    address = _native.allocate(0, MIB, stream.handle)
    assert not _native.hooks().gx_framework_free(stream.device, stream.handle, address)
    assert {on_new_thread(gpuctx.current_stream) for _ in range(8)} == {stream}


def test_threads_share_the_pool():
    def churn():
        for step in range(500):
            Block(0, DEFAULT_STREAM, 1000 * step)

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert gpuctx.stats(0).live_bytes == 0 < gpuctx.stats(0).live_peak


def test_frameworks_are_refused_host_memory():
    with pytest.raises(gpuctx.Error, match="PyTorch needs real device memory"):
        gpuctx._api.require_cuda("PyTorch")


def test_blocks_may_be_alive_at_exit():
    script = (
        "import types; from gpuctx._block import Block\n"
        "block = Block(0, types.SimpleNamespace(ptr=0), 4096); block.cycle = block"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=False, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
