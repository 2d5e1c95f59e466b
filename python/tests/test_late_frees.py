"""Frees that cannot be made at once, as in a stream callback."""

import ctypes
import gc
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import gpuctx
import pytest
from gpuctx import _native
from gpuctx._block import Block
from host_support import DEFAULT_STREAM, MIB, in_callback, queue_callback, stream_of_no_context
from torch_support import A_WHILE, on_pool


def live_bytes_without_catching_up():
    stats = _native.Stats(ctypes.sizeof(_native.Stats))
    _native.check(_native.library().gpuctx_get_stats(0, stats))
    return stats.live_bytes + stats.pinned_live_bytes


def pinned(nbytes):
    return _native.hooks().gx_pinned_malloc(0, nbytes)


def make_a_free(route):
    hooks = _native.hooks()
    if route == "lease":
        return [Block(0, DEFAULT_STREAM, 40 * MIB)].clear
    if route == "pinned":
        address = pinned(40 * MIB)
        return lambda: hooks.gx_pinned_free(address)
    stream = {"stream": 0, "device": None, "hooks": gpuctx.current_stream().handle}[route]
    address = _native.allocate(0, 40 * MIB, stream)
    if route == "hooks":
        wide = map(ctypes.c_void_p, (address, 40 * MIB, 0, stream))
        return lambda: hooks.gx_torch_free(*wide)
    if route == "stream":
        return lambda: hooks.gx_framework_free(0, 0, address)
    return lambda: hooks.gx_free_after_device(0, address)


@pytest.mark.parametrize("route", ["lease", "stream", "pinned"])
@pytest.mark.parametrize("later", ["block", "pinned", "stats"])
def test_a_later_call_finishes_a_free_from_a_callback(route, later):
    in_callback(make_a_free(route))
    assert live_bytes_without_catching_up() == 40 * MIB
    {
        "block": lambda: Block(0, DEFAULT_STREAM, 1),
        "pinned": lambda: pinned(1),
        "stats": gpuctx.stats,
    }[later]()
    assert live_bytes_without_catching_up() < MIB


@pytest.mark.parametrize("route", ["lease", "stream", "device", "hooks"])
def test_c_code_gets_what_was_freed_in_a_callback(route):
    gpuctx.set_option("device_limit", "64M")
    in_callback(make_a_free(route))
    address, nbytes = ctypes.c_void_p(), ctypes.c_size_t(40 * MIB)
    _native.check(_native.library().gpuctx_malloc_async(None, nbytes, ctypes.byref(address)))


def test_only_a_caller_that_may_wait_finishes_a_free_that_waits():
    in_callback(make_a_free("device"))
    let_go = threading.Event()
    queue_callback(lambda: let_go.wait(20))
    Block(0, DEFAULT_STREAM, 1)
    assert gpuctx.stats(0).live_bytes == 40 * MIB
    let_go.set()
    _native.allocate(0, 1)
    assert gpuctx.stats(0).live_bytes < MIB


def test_frees_that_wait_do_not_pile_up():
    for _ in range(100):
        in_callback(make_a_free("hooks"))
    assert gpuctx.stats(0).live_peak <= 1100 * MIB


def test_a_request_waits_for_the_frees_that_another_thread_is_finishing():
    gpuctx.set_option("device_limit", "64M")
    in_callback(make_a_free("device"))
    queue_callback(lambda: time.sleep(0.5))
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda _: _native.allocate(0, 25 * MIB, 0), range(2)))


def test_pinned_memory_does_not_choose_a_threads_device():
    gpuctx.set_option("host_devices", 2)
    gpuctx.set_option("affinity", "round-robin")
    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(lambda: pinned(1) and gpuctx.current_stream().device).result() == 0


def test_the_warm_path_gives_way_to_a_late_free():
    gpuctx.set_device(0)
    hooks, lease = _native.hooks(), Block(0, DEFAULT_STREAM, 512)._lease
    hooks.gx_cupy_take_cached.restype = ctypes.c_void_p
    arguments = ctypes.c_void_p(lease), ctypes.c_size_t(512), 0
    hooks.gx_cupy_set_limit(0, 0)
    hooks.gx_cupy_free(lease, hooks.gx_cupy_take_cached(*arguments) or pytest.fail("cold"), 0)
    in_callback(make_a_free("lease"))
    assert not hooks.gx_cupy_take_cached(*arguments)


@pytest.mark.parametrize("debug", ["off", "on"])
def test_sixteen_threads_drop_blocks_in_callbacks(debug):
    gpuctx.set_option("debug", debug)
    gpuctx.set_option("device_limit", "256M")
    external = stream_of_no_context()

    def churn(_):
        own = types.SimpleNamespace(ptr=gpuctx.current_stream().handle)
        for step in range(60):
            stream = (DEFAULT_STREAM, own, external)[step % 3]
            queue_callback([Block(0, stream, 100_000 + step)].clear)
            Block(0, stream, 1000)
        gpuctx.sync()

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(churn, range(16)))
    gpuctx.trim(0)
    assert gpuctx.stats(0).live_bytes == _native.hooks().gx_cupy_used_bytes(0) == 0


@pytest.mark.parametrize("route", ["lease", "stream", "device", "hooks", "pinned"])
def test_a_free_that_can_never_be_made_is_reported(route, capfd):
    with ThreadPoolExecutor(1) as thread:
        free = thread.submit(make_a_free, route).result()
        thread.submit(_native.library().gpuctx_thread_release).result()
    _native.check(_native.library().gpuctx_shutdown())
    free()
    assert "gpuctx: a block was not freed" in capfd.readouterr().err


def drop_in_callback(stream, make, count=20):
    """`stream` is CuPy's, whose callbacks may be Python's."""
    for _ in range(count):
        stream.launch_host_func(list.clear, [make()])
    stream.synchronize()


@pytest.mark.gpu("cupy")
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_cupy_arrays_may_go_in_a_callback(kind):
    import cupy
    import gpuctx.cupy

    gpuctx.cupy.install()
    make = cupy.cuda.alloc if kind == "device" else cupy.cuda.alloc_pinned_memory
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream(False, True)):
        with stream:
            drop_in_callback(stream, lambda: make(4 * MIB))
            kept = make(1)
            assert 0 < live_bytes_without_catching_up() < MIB
            del kept


@pytest.mark.gpu("cupy", "torch")
@pytest.mark.parametrize("route", ["global", "hooks"])
def test_tensors_may_go_in_a_callback(route):
    import cupy

    with on_pool(route) as torch:
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with torch.cuda.stream(stream):
                drop_in_callback(cupy.cuda.Stream.null, lambda: torch.empty(MIB, device="cuda"))
                torch.empty(1, device="cuda")
                if route == "hooks" and stream != torch.cuda.default_stream():
                    torch.cuda.empty_cache()
                assert live_bytes_without_catching_up() == 0


@pytest.mark.gpu("cupy", "torch")
@pytest.mark.parametrize("owner", ["torch", "cupy"])
def test_a_recorded_stream_is_waited_for_after_a_callback(owner):
    import cupy
    import gpuctx.cupy

    gpuctx.set_option("device_limit", "160M")
    gpuctx.cupy.install()
    with on_pool() as torch:

        def full(value):
            if owner == "cupy":
                return torch.from_dlpack(cupy.full(24 * MIB, value, "float32"))
            return torch.full((24 * MIB,), float(value), device="cuda")

        copy = torch.zeros(100, device="cuda")
        for cycles in (1, A_WHILE):  # a kernel's first launch waits for the device
            handle = cupy.cuda.runtime.streamCreateWithFlags(cupy.cuda.runtime.streamNonBlocking)
            side, sources = torch.cuda.ExternalStream(handle), [full(1)]
            torch.cuda.synchronize()
            sources[0].record_stream(side)
            with torch.cuda.stream(side):
                torch.cuda._sleep(cycles)
                torch.add(sources[0][:100], 0, out=copy)
            drop_in_callback(cupy.cuda.Stream.null, sources.pop, 1)
            cupy.cuda.runtime.streamDestroy(handle)
            full(2)
            torch.cuda.synchronize()
        assert (copy == 1).all()


@pytest.mark.gpu("cupy", "numba")
def test_numbas_arrays_may_go_in_a_callback():
    import cupy
    import gpuctx.numba
    from numba import cuda

    gpuctx.numba.install()
    drop_in_callback(cupy.cuda.Stream.null, lambda: cuda.device_array(128 * MIB, "uint8"), 4)
    cuda.device_array(128 * MIB, "uint8")
    gc.collect()
    assert live_bytes_without_catching_up() == 0
