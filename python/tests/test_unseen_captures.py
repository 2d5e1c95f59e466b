"""Captures that plain CUDA calls begin on a non-blocking stream which the library never meets."""

import contextlib

import gpuctx
import pytest
from test_arrays import MIB, SLOW_COPY

every_mode = pytest.mark.parametrize("mode", ["Global", "Relaxed"])


@contextlib.contextmanager
def unseen_capture(mode):
    from cupy.cuda import runtime

    stream = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
    runtime.streamBeginCapture(stream, getattr(runtime, f"streamCaptureMode{mode}"))
    yield
    runtime.graphDestroy(runtime.streamEndCapture(stream))


@pytest.mark.gpu("cupy")
@every_mode
@pytest.mark.parametrize("cause", ["trim", "limit", "growth"])
def test_parked_arrays_come_back_beside_a_capture(cause, mode):
    """Each stream goes while its kernel has yet to read an array that the next one would get."""
    import cupy
    from cupy.cuda import runtime
    from gpuctx import cupy as adapter

    if cause == "limit":
        gpuctx.set_option("device_limit", "384M")
    adapter.install()
    slow_copy = cupy.RawKernel(SLOW_COPY, "slow_copy")
    results = cupy.full(20, -1, "float32")
    slow_copy((1,), (1,), (results, results, cupy.int64(1)))
    runtime.deviceSynchronize()
    with unseen_capture(mode):
        for index in range(len(results)):
            handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            with cupy.cuda.Stream.from_external(gpuctx.Stream(handle, 0)):
                source = cupy.full(64 * MIB, index, "float32")
                slow_copy((1,), (1,), (source, results[index:], cupy.int64(40_000_000)))
            runtime.streamDestroy(handle)
            del source
            if cause == "trim":
                gpuctx.trim()
    runtime.deviceSynchronize()
    assert results.tolist() == list(range(len(results)))
    assert gpuctx.stats().held_peak <= 2048 * MIB


@pytest.mark.gpu("cupy", "numba")
@every_mode
def test_dropping_a_numba_array_breaks_no_capture(mode):
    from gpuctx import numba as adapter
    from numba import cuda

    adapter.install()
    array = cuda.device_array(128 * MIB, "uint8")
    with unseen_capture(mode):
        del array
    assert gpuctx.stats().live_bytes == 0


@pytest.mark.gpu("cupy", "torch")
@every_mode
def test_dropping_a_mem_pool_breaks_no_capture(mode):
    import torch
    from gpuctx import torch as adapter

    with torch.cuda.use_mem_pool(pool := adapter.mem_pool()):
        torch.empty(32 * MIB, device="cuda")
    with unseen_capture(mode):
        del pool
    assert gpuctx.stats().live_bytes == 0
