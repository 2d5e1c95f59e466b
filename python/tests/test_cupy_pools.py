"""The controls of CuPy's default pools, its memory hooks and its pinned memory."""

import io

import gpuctx
import pytest
from host_support import MIB

pytestmark = pytest.mark.gpu("cupy")


def installed():
    import cupy
    from gpuctx import cupy as adapter

    adapter.install()
    return cupy, cupy.get_default_memory_pool()


def test_the_pool_counts_cupys_arrays_and_gives_back_the_rest():
    import cupy

    earlier = cupy.empty(MIB, "uint8")
    cupy, pool = installed()
    gpuctx._native.allocate(0, 3 * MIB, 0)
    for _ in range(2):  # the second time they are cached
        arrays = [cupy.empty(nbytes, "uint8") for nbytes in (0, 1, 513, 200_000, 300 * MIB)]
        assert pool.used_bytes() == earlier.nbytes + 512 + 1024 + 200_192 + 300 * MIB
        del arrays
    assert pool.used_bytes() == earlier.nbytes
    assert pool.total_bytes() - pool.used_bytes() == pool.free_bytes() >= 300 * MIB
    assert pool.n_free_blocks() and isinstance(pool, cupy.cuda.MemoryPool)
    pool.free_all_blocks()
    assert gpuctx.stats().held_bytes < 64 * MIB
    cupy.cuda.set_allocator(pool.malloc)
    assert cupy.empty(64 * MIB, "uint8").nbytes <= gpuctx.stats().held_bytes


@pytest.mark.parametrize("set_by", ["call", "earlier call", "variable"])
def test_the_limit_holds(set_by, monkeypatch):
    import cupy

    if set_by == "variable":
        monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", str(MIB))
    if set_by == "earlier call":
        cupy.get_default_memory_pool().set_limit(MIB)
    cupy, pool = installed()
    blocks = [gpuctx._native.allocate(0, 4096, 0) for _ in range(400)]
    for block in blocks:  # so that the warm path could serve them all
        gpuctx._native.hooks().gx_framework_free(0, 0, block)
    if set_by == "call":
        cupy.empty(1)
        pool.set_limit(MIB)
    arrays = [cupy.empty(4096, "uint8") for _ in range(256)]
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 1,048,576"):
        cupy.empty(4096, "uint8")
    arrays.append(arrays)
    del arrays
    assert cupy.empty(MIB, "uint8").nbytes == pool.get_limit()
    with pytest.raises(ValueError):
        pool.set_limit(fraction=2)
    pool.set_limit(0)
    cupy.empty(64 * MIB, "uint8")


def test_free_memory_counts_towards_the_limit():
    cupy, pool = installed()
    pool.set_limit(1024 * MIB)
    arrays = [cupy.empty(size * MIB, "uint8") for _ in range(2) for size in (400, 100)]
    del arrays[::2]
    arrays.append(cupy.empty(800 * MIB, "uint8"))
    assert gpuctx.stats().held_bytes <= 1400 * MIB


def test_the_call_by_which_an_fft_makes_room_empties_the_pool():
    cupy, _ = installed()
    cupy.empty(512 * MIB, "uint8")
    cupy.get_default_memory_pool().free_all_blocks()
    assert gpuctx.stats().held_bytes == 0
    assert cupy.fft.fft(cupy.ones(1009))[0].real.item() == pytest.approx(1009)


def test_memory_hooks_see_each_array():
    cupy, _ = installed()
    from cupy.cuda import memory_hooks

    earlier, log = cupy.empty(1), io.StringIO()
    cupy.empty(100, "uint8")
    with memory_hooks.DebugPrintHook(log), memory_hooks.LineProfileHook() as profile:
        addresses = [cupy.empty(size, "uint8").data.ptr for size in (100, 64 * MIB)]
        addresses.append(earlier.data.ptr)
        del earlier
    cupy.empty(100, "uint8")
    lines = log.getvalue().splitlines()
    events = ["malloc", "free", "alloc", "malloc", "free", "free"]
    assert [line.split('"')[3] for line in lines] == events
    frees = [line for line in lines if '"free"' in line]
    for line, address, size in zip(frees, addresses, (512, 64 * MIB, 512), strict=True):
        assert f'"mem_size":{size},"mem_ptr":{address},' in line
    assert profile._root.used_bytes == 512 + 64 * MIB and profile._root.acquired_bytes >= 32 * MIB


def test_pinned_memory_is_the_pools():
    import cupyx
    import numpy

    cupy, _ = installed()
    host = cupyx.empty_pinned(8 * MIB, "uint8")
    assert gpuctx.stats().pinned_live_bytes == 8 * MIB
    assert cupy.cuda.pinned_memory.is_memory_pinned(host.ctypes.data)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = [cupy.asarray(numpy.full(MIB, value)) for value in range(50)]
        assert [array[-1].item() for array in arrays] == list(range(50))
        stream.synchronize()
    assert cupy.cuda.alloc_pinned_memory(0).ptr == 0
    del host
    pool = cupy.get_default_pinned_memory_pool()
    assert pool.n_free_blocks()
    pool.free_all_blocks()
    assert gpuctx.stats().pinned_held_bytes == pool.n_free_blocks() == 0


def test_an_upload_goes_on_without_pinned_memory():
    import numpy

    gpuctx.set_option("pinned_limit", "4M")
    cupy, _ = installed()
    with pytest.warns(cupy._util.PerformanceWarning, match="synchronous"):
        assert cupy.asarray(numpy.ones(8 * MIB)).sum().item() == 8 * MIB
