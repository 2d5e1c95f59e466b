"""CuPy, cuda.core and Numba on a GPU, alone and together with PyTorch."""

import gc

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
    assert gpuctx.stats().live_bytes == cupy.get_default_memory_pool().used_bytes() == 0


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


@pytest.mark.gpu("cupy")
@pytest.mark.parametrize("end", ["cycle", "dropped", "external", "from_external"])
@pytest.mark.filterwarnings("ignore:ExternalStream")
def test_cupy_arrays_outlive_their_streams(end):
    """Each stream goes while its kernel has yet to read an array that the next one would get."""
    import cupy
    from cupy.cuda import runtime
    from gpuctx import cupy as adapter

    gpuctx.set_option("device_limit", "256M")
    adapter.install()
    slow_copy = cupy.RawKernel(SLOW_COPY, "slow_copy")
    results = cupy.zeros(20, "float32")
    runtime.deviceSynchronize()
    for index in range(len(results)):
        if end in ("cycle", "dropped"):
            stream = cupy.cuda.Stream(non_blocking=True)
        else:
            handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            stream = cupy.cuda.ExternalStream(handle)
        if end == "from_external":
            stream = cupy.cuda.Stream.from_external(stream)
        with stream:
            source = cupy.full(16 * MIB, index, "float32")
            slow_copy((1,), (1,), (source, results[index:], cupy.int64(20_000_000)))
        if end == "cycle":
            stream.cycle = (stream, source)
        elif end != "dropped":
            runtime.streamDestroy(handle)
        del stream
        del source
        gc.collect(0 if end != "cycle" else 2)
    runtime.deviceSynchronize()
    assert results.tolist() == list(range(len(results)))
    del results
    gpuctx.trim()
    assert gpuctx.stats().held_bytes == 0


@pytest.mark.gpu("cupy")
def test_dead_external_streams_do_not_fill_the_card():
    import cupy
    from cupy.cuda import runtime
    from gpuctx import cupy as adapter

    adapter.install()
    for _ in range(1000):
        handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        with cupy.cuda.Stream.from_external(gpuctx.Stream(handle, 0)):
            cupy.zeros(256 * MIB, "uint8")
        runtime.streamDestroy(handle)
    assert gpuctx.stats().held_peak <= 4096 * MIB


@pytest.mark.gpu("cupy")
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("mode", ["Global", "Relaxed"])
def test_dropping_cupy_arrays_breaks_no_capture(non_blocking, mode):
    import cupy
    from cupy.cuda import Stream, runtime
    from gpuctx import cupy as adapter

    adapter.install()
    capturing = Stream(non_blocking=non_blocking)
    external = Stream.from_external(gpuctx.Stream(runtime.streamCreate(), 0))
    x, doomed = cupy.zeros(100), [Stream(), Stream(non_blocking=True)]
    x += 1
    for stream in (
        Stream.null,
        Stream.ptds,
        capturing,
        external,
        adapter.current_stream(),
        *doomed,
    ):
        with stream:
            doomed += [cupy.zeros(size, "uint8") for size in [100] * 200 + [200 * MIB]]
    runtime.deviceSynchronize()
    with capturing:
        capturing.begin_capture(getattr(runtime, f"streamCaptureMode{mode}"))
        x += 1
        del stream, doomed
        x += 1
        graph = capturing.end_capture()
        graph.launch()
        assert (x.get() == 3).all()


@pytest.mark.gpu("cupy")
@pytest.mark.parametrize("external", [False, True])
def test_a_cupy_graph_keeps_an_input_that_was_dropped_in_its_capture(external):
    import cupy
    from cupy.cuda import Stream, runtime
    from gpuctx import cupy as adapter

    adapter.install()
    stream = Stream(non_blocking=True)
    if external:
        stream = Stream.from_external(gpuctx.Stream(runtime.streamCreateWithFlags(1), 0))
    with stream:
        x = cupy.ones(4 * MIB, "float32") + 1
        cupy.empty(256 * MIB, "uint8")  # dropped before the capture, so not the graph's
        stream.begin_capture()
        x = x + 1
        graph = stream.end_capture()
        others = [cupy.full(4 * MIB, 7, "float32") for _ in range(8)]
        graph.launch(stream)
        assert (x == 3).all()
        del others
        stream.synchronize()
    gpuctx.trim()
    assert gpuctx.stats().held_bytes < 256 * MIB


@pytest.mark.gpu("cupy")
def test_a_cupy_stream_may_be_abandoned_in_a_capture():
    import cupy
    from gpuctx import cupy as adapter

    adapter.install()
    with cupy.cuda.Stream() as stream:
        older = cupy.ones(MIB)
        stream.begin_capture()
        newer = cupy.empty(MIB)
    del stream, older, newer
    assert cupy.ones(MIB).sum() == MIB


@pytest.mark.gpu("cupy")
def test_a_cupy_capture_survives_its_side_stream_and_a_trim():
    import cupy
    from cupy.cuda import Stream, runtime
    from gpuctx import cupy as adapter

    adapter.install()
    x = cupy.zeros(100)
    x += x + 1
    parking, main = (
        Stream.from_external(gpuctx.Stream(runtime.streamCreateWithFlags(1), 0)) for _ in range(2)
    )
    with parking:
        cupy.empty(64 * MIB, "uint8")
    runtime.deviceSynchronize()
    main.begin_capture()
    gpuctx.trim()
    with Stream(non_blocking=True) as side:
        side.wait_event(main.record())
        x += x + 1
        main.wait_event(side.record())
    del side
    main.end_capture().launch(main)
    main.synchronize()
    assert (x == 3).all() and gpuctx.stats().live_bytes >= 64 * MIB
    gpuctx.trim()
    assert gpuctx.stats().live_bytes < 64 * MIB


@pytest.mark.gpu("torch", "cupy")
@pytest.mark.parametrize("owner", ["torch", "external"])
@pytest.mark.parametrize("recorded", ["before", "after"])
def test_record_stream_protects_a_cupy_array(owner, recorded):
    import cupy
    import gpuctx.cupy
    import gpuctx.torch
    import torch

    gpuctx.torch.install()
    gpuctx.cupy.install()
    side = torch.cuda.Stream() if owner == "torch" else gpuctx.torch.current_stream()
    copy = torch.zeros(4 * MIB, device="cuda")
    for cycles in (1, 200_000_000):
        source = torch.from_dlpack(cupy.full(4 * MIB, 1, "float32"))
        if recorded == "before":
            source.record_stream(side)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(cycles)
            copy.copy_(source)
        if recorded == "after":
            source.record_stream(side)
        del source
        others = [cupy.full(4 * MIB, 2, "float32") for _ in range(3)]
        torch.cuda.synchronize()
        del others
    assert (copy == 1).all()


@pytest.mark.gpu("torch", "cupy")
def test_a_cupy_array_outlives_a_stream_that_was_recorded_on_it():
    import cupy
    import gpuctx.cupy
    import gpuctx.torch
    import torch
    from cupy.cuda import runtime

    gpuctx.torch.install()
    gpuctx.cupy.install()
    array, handle = cupy.ones(16 * MIB), runtime.streamCreate()
    torch.from_dlpack(array).record_stream(torch.cuda.ExternalStream(handle))
    runtime.streamDestroy(handle)
    del array
    torch.cuda.empty_cache()
    assert gpuctx.stats().held_bytes == 0


@pytest.mark.gpu("cupy")
def test_cupy_alignment_and_bad_sizes():
    import cupy
    from gpuctx import cupy as adapter

    adapter.install()
    arrays = [cupy.empty(count, "uint8") for count in range(0, 9000, 77)]
    assert {array.data.ptr % 512 for array in arrays} == {0}
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(1 << 45)
    with pytest.raises(OverflowError):
        cupy.cuda.alloc(-1)


@pytest.mark.gpu("cupy", "cuda.core")
def test_cuda_core_buffers():
    import cupy
    from cuda import core
    from gpuctx import cuda_core as adapter

    gpuctx.set_option("device_limit", "96M")
    device = core.Device()
    device.set_current()
    device.memory_resource = resource = adapter.MemoryResource()
    for stream in (device.create_stream(), device.default_stream, adapter.current_stream()):
        buffer = device.allocate(64 * MIB, stream=stream)
        assert (buffer.size, buffer.device_id, int(buffer.handle) % 512) == (64 * MIB, 0, 0)
        assert buffer.is_device_accessible and not buffer.is_host_accessible
        assert gpuctx.stats().live_bytes == 64 * MIB
        buffer.fill(7, stream=stream)
        stream.sync()
        assert cupy.from_dlpack(buffer)[-3:].tolist() == [7] * 3
        with pytest.raises(gpuctx.OutOfMemoryError):
            resource.allocate(64 * MIB, stream=stream)
        resource.allocate(0, stream=stream).close()
        buffer.close()
        assert gpuctx.stats().live_bytes == 0
    stream = device.create_stream()
    buffer = resource.allocate(MIB, stream=stream)
    stream.close()
    del stream, buffer
    assert gpuctx.stats().live_bytes == 0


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
    assert context.memalloc(0).size == 0
    assert cuda.cudadrv.driver.device_memory_size(cuda.device_array(10, "uint8")) == 10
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
def test_numba_arrays_may_go_in_the_middle_of_a_reset():
    from gpuctx import numba as adapter
    from numba import cuda

    adapter.install()
    arrays = [cuda.device_array(MIB, "uint8") for _ in range(4)]
    manager = cuda.current_context().memory_manager
    add_item = manager.deallocations.add_item
    manager.deallocations.add_item = lambda *item: (add_item(*item), arrays.clear())
    manager.reset()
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
