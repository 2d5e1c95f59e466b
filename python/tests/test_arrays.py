"""CuPy and Numba on a GPU, alone and together with PyTorch."""

import gpuctx
import pytest

MIB = 1 << 20

# Keeps its stream busy for some 0.1 s, then copies.
SLOW_COPY = """
extern "C" __global__ void slow_copy(const float *from, float *to, long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    *to = *(volatile const float *)from;
}"""


@pytest.mark.gpu("cupy")
def test_cupy_agrees_with_numpy():
    import cupy
    import numpy
    from gpuctx import cupy as adapter

    adapter.install()
    host = numpy.random.default_rng(0).random((512, 512))
    stream = adapter.current_stream()
    assert stream.ptr == gpuctx.current_stream().handle
    for each in (cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, stream):
        with each:
            x = cupy.asarray(host)
            assert gpuctx.stats().live_bytes >= host.nbytes
            numpy.testing.assert_allclose((x * 2 + 1).sum(axis=0).get(), (host * 2 + 1).sum(axis=0))
            assert cupy.empty(0).size == 0
    del x
    assert gpuctx.stats().live_bytes == cupy.get_default_memory_pool().total_bytes() == 0


@pytest.mark.gpu("cupy")
def test_cupy_frees_on_the_stream_of_the_allocation():
    import cupy
    from gpuctx import cupy as adapter

    gpuctx.set_option("device_limit", "96M")  # the second array has to be the first one's memory
    adapter.install()
    slow_copy = cupy.RawKernel(SLOW_COPY, "slow_copy")
    for cycles in (1, 200_000_000):  # a kernel's first launch waits for the device
        with cupy.cuda.Stream(non_blocking=True):
            result = cupy.zeros(1, "float32")
            source = cupy.full(16 * MIB, 1, "float32")
            slow_copy((1,), (1,), (source, result, cupy.int64(cycles)))
        with cupy.cuda.Stream(non_blocking=True):
            del source
            cupy.full(16 * MIB, 2, "float32")
        cupy.cuda.runtime.deviceSynchronize()
        assert result.get()[0] == 1


@pytest.mark.gpu("cupy")
def test_a_cupy_graph_keeps_its_memory():
    import cupy
    from gpuctx import cupy as adapter

    adapter.install()
    with adapter.current_stream() as stream:
        x = cupy.ones(MIB, "float32")
        (x + 1) * 3
        stream.begin_capture()
        y = (x + 1) * 3
        graph = stream.end_capture()
        others = [cupy.full(MIB, 7, "float32") for _ in range(4)]
        x.fill(2)
        graph.launch(stream)
        assert (y.get() == 9).all() and all((other.get() == 7).all() for other in others)


@pytest.mark.gpu("numba")
@pytest.mark.parametrize("by_variable", [False, True])
def test_numba_agrees_with_numpy(by_variable, monkeypatch):
    if by_variable:
        monkeypatch.setenv("NUMBA_CUDA_MEMORY_MANAGER", "gpuctx.numba")
    import numpy
    from gpuctx import numba as adapter
    from numba import cuda

    # numba-cuda 0.30 compiles nothing without this alias, which NumPy 2.5 dropped.
    monkeypatch.setattr(numpy, "row_stack", lambda arrays: numpy.vstack(arrays), raising=False)
    if not by_variable:
        adapter.install()

    @cuda.jit
    def affine(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = 2 * x[i] + 1

    host = numpy.arange(MIB, dtype="float64")
    for stream in (0, cuda.stream(), adapter.current_stream()):
        x = cuda.to_device(host, stream=stream)
        y = cuda.device_array_like(x, stream=stream)
        affine[MIB // 256, 256, stream](x, y)
        tail = y[10:]
        del x, y
        result = tail.copy_to_host(stream=stream)
        cuda.synchronize()
        numpy.testing.assert_array_equal(result, 2 * host[10:] + 1)
    context = cuda.current_context()
    assert gpuctx.stats().live_bytes >= host.nbytes
    assert 0 < context.get_memory_info().free < context.get_memory_info().total
    with pytest.raises(gpuctx.Error, match="slabs"):
        tail.get_ipc_handle()
    context.memory_manager.reset()
    assert gpuctx.stats().live_bytes == 0


@pytest.mark.gpu("numba")
def test_numba_defers_cleanup_and_exports_slabs():
    from gpuctx import numba as adapter
    from numba import cuda

    gpuctx.set_option("backing", "slabs")
    adapter.install()
    with cuda.defer_cleanup():
        cuda.device_array(128 * MIB, "uint8")
        assert gpuctx.stats().live_bytes == 128 * MIB
    array = cuda.device_array(MIB, "uint8")
    assert cuda.current_context().get_ipc_handle(array.gpu_data).size == MIB
    del array
    assert gpuctx.stats().live_bytes == 0


@pytest.mark.gpu("numba")
def test_a_late_numba_install_is_refused():
    from gpuctx import numba as adapter
    from numba import cuda

    cuda.current_context()
    with pytest.raises(gpuctx.Error, match="already has a context"):
        adapter.install()


@pytest.mark.gpu("torch", "cupy", "numba")
def test_all_three_share_one_limit():
    import cupy
    import gpuctx.cupy
    import gpuctx.numba
    import gpuctx.torch
    import torch
    from numba import cuda

    gpuctx.set_option("device_limit", "256M")
    for adapter in (gpuctx.torch, gpuctx.cupy, gpuctx.numba):
        adapter.install()
    nbytes = 160 * MIB
    makers = {
        torch.OutOfMemoryError: lambda: torch.empty(nbytes, dtype=torch.uint8, device="cuda"),
        cupy.cuda.memory.OutOfMemoryError: lambda: cupy.empty(nbytes, "uint8"),
        gpuctx.OutOfMemoryError: lambda: cuda.device_array(nbytes, "uint8"),
    }
    for make_first in makers.values():
        first = make_first()
        for error, make in makers.items():
            with pytest.raises(error):
                make()
        del first
    assert gpuctx.stats().held_peak <= 256 * MIB

    # Memory that is not the pool's may be given to record_stream too.
    with cupy.cuda.using_allocator(None):
        foreign = torch.as_tensor(cupy.ones(8), device="cuda")
    for tensor in (foreign, torch.empty(0, device="cuda")):
        tensor.record_stream(torch.cuda.Stream())
