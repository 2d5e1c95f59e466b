"""Arrays on the default stream of a green context."""

import contextlib
import ctypes

import pytest
from test_arrays import SLOW_COPY
from torch_support import A_WHILE, MIB, on_pool

pytestmark = pytest.mark.gpu("torch", "cupy")


def new_green():
    return pytest.importorskip("torch.cuda.green_contexts").GreenContext.create(16, 0)


@contextlib.contextmanager
def inside(green):
    """PyTorch's own `pop_context` would order the two default streams."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    green.set_context()
    assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
    green.pop_context()
    assert driver.cuCtxPushCurrent_v2(context) == 0
    yield
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


@pytest.mark.parametrize("use", ["tensor", "recorded", "cupy"])
@pytest.mark.parametrize("next_owner", ["primary", "green"])
def test_the_next_owner_waits_for_the_green_stream(use, next_owner):
    import cupy
    import gpuctx.cupy

    gpuctx.set_option("device_limit", "160M")
    gpuctx.cupy.install()
    slow_copy = cupy.RawKernel(SLOW_COPY, "slow_copy")
    with on_pool() as torch:

        def full(value):
            if use == "cupy":
                return cupy.full(24 * MIB, value, "float32")
            return torch.full((24 * MIB,), float(value), device="cuda")

        result, green, other = cupy.zeros(1, "float32"), new_green(), new_green()
        for cycles in (1, A_WHILE):  # a kernel's first launch waits for the device
            source = full(1) if use == "recorded" else None
            torch.cuda.synchronize()
            with inside(green):
                if use == "recorded":
                    source.record_stream(torch.cuda.default_stream())
                else:
                    source = full(1)
                address = source.data.ptr if use == "cupy" else source.data_ptr()
                slow_copy((1,), (1,), (cupy.uint64(address), result, cupy.int64(cycles)))
            with inside(other) if next_owner == "green" else contextlib.nullcontext():
                del source
                full(2)
            torch.cuda.synchronize()
        assert result.item() == 1


def test_a_green_context_reuses_its_memory_and_its_arrays_outlive_it():
    import cupy
    import gpuctx.cupy
    import numpy

    gpuctx.cupy.install()
    with on_pool() as torch:
        side, green = torch.cuda.Stream(), new_green()
        with inside(green):
            for _ in range(100):
                with torch.cuda.stream(side):
                    lent = torch.ones(4 * MIB, device="cuda")
                lent.record_stream(torch.cuda.default_stream())
                tensor, array = torch.ones(4 * MIB, device="cuda"), cupy.ones(4 * MIB, "float32")
                torch.cuda.synchronize()
            assert gpuctx.copy(numpy.zeros(4 * MIB, "float32"), tensor).all()
        assert gpuctx.stats().held_peak <= 256 * MIB
        del green, tensor, array, lent
        torch.cuda.empty_cache()
        assert gpuctx.stats().held_bytes == 0


def test_the_routes_that_cannot_follow_it_refuse():
    from gpuctx import cuda_core

    with on_pool("hooks") as torch:
        torch.ones(1, device="cuda")
        resource, green = cuda_core.MemoryResource(), new_green()
        with inside(green):
            for allocate in (lambda: torch.ones(1, device="cuda"), lambda: resource.allocate(1)):
                with pytest.raises(RuntimeError, match="green context's default stream"):
                    allocate()
