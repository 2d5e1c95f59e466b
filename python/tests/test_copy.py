"""gpuctx.copy."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import gpuctx
import numpy
import pytest
from gpuctx import _native
from host_support import MIB, queue_callback
from test_arrays import SLOW_COPY
from torch_support import A_WHILE, on_pool

SIZES = [0, 1, 1000, 100_000, 3 * MIB + 1, 70 * MIB]
# Each makes a view of an array of 12 x 10 x 8.
VIEWS = {
    "whole": lambda a: a,
    "scalar": lambda a: a[3, 4, 5:6].reshape(()),
    "transposed": lambda a: a.transpose(2, 0, 1) if hasattr(a, "flags") else a.permute(2, 0, 1),
    "rows": lambda a: a[:, :, 2:5],
    "planes": lambda a: a[1::2, 3:7],
    "column": lambda a: a[:, 4, 4],
    "with ones": lambda a: a[2:3, :, None, 1:2],
}


class OnDevice:
    """The host backend's device memory is the host's too, so NumPy can look at it."""

    def __init__(self, view, stream=None):
        self.view, self.dtype, self.shape = view, view.dtype, view.shape
        self.__cuda_array_interface__ = {**view.__array_interface__, "stream": stream}


def device_zeros(shape, dtype, device=0):
    nbytes = int(numpy.prod(shape)) * numpy.dtype(dtype).itemsize
    memory = (ctypes.c_char * nbytes).from_address(_native.allocate(device, nbytes or 1))
    array = numpy.ndarray(shape, dtype, memory)
    array[...] = numpy.zeros((), dtype)
    return array


def noise(shape, dtype="uint8"):
    nbytes = int(numpy.prod(shape)) * numpy.dtype(dtype).itemsize
    if numpy.dtype(dtype).kind in "fcb":
        return numpy.random.default_rng(nbytes).integers(0, 100, shape).astype(dtype)
    return numpy.ndarray(shape, dtype, bytearray(numpy.random.default_rng(nbytes).bytes(nbytes)))


def test_every_size_goes_there_and_back():
    gpuctx.set_option("host_devices", 2)
    for nbytes in SIZES:
        host, device = noise(nbytes), OnDevice(device_zeros(nbytes, "uint8", device=1))
        assert gpuctx.copy(device, host) is device
        assert (device.view == host).all()
        assert (gpuctx.copy(numpy.empty_like(host), device) == host).all()
    assert gpuctx.stats(0).pinned_live_bytes == gpuctx.stats(0).contexts == 0


def test_every_type_is_copied():
    import ml_dtypes

    for dtype in (*"?bHlefdgFDG", ">i4", "M8[s]", "U3", "i1,f4", ml_dtypes.bfloat16):
        host, device = noise((5, 3), dtype), OnDevice(device_zeros((5, 3), dtype))
        host.flags.writeable = False
        back = gpuctx.copy(numpy.zeros_like(host), gpuctx.copy(device, host))
        assert back.tobytes() == device.view.tobytes() == host.tobytes()


def test_views_are_copied_and_their_gaps_left_alone():
    for name, view in VIEWS.items():
        host, device = noise((12, 10, 8), "int32"), device_zeros((12, 10, 8), "int32")
        expected, back = numpy.zeros_like(host), numpy.zeros_like(host)
        view(expected)[...] = view(host)
        gpuctx.copy(OnDevice(view(device)), view(host))
        gpuctx.copy(view(back), OnDevice(view(device)))
        assert (device == expected).all() and (back == expected).all(), name
        packed = gpuctx.copy(numpy.zeros_like(view(host)), OnDevice(view(device)))
        assert (packed == view(host)).all(), name


def test_what_does_not_match_is_refused():
    host, view = noise((6, 6, 6), "int32"), device_zeros((6, 6, 6), "int32")
    device, skew = OnDevice(view), numpy.lib.stride_tricks.as_strided
    broadcast = OnDevice(view[0])
    broadcast.strides = (0, 4)  # as Numba's, whose interface leaves them out
    dates = OnDevice(device_zeros(3, "M8[s]"))
    for error, words, destination, source in [
        (TypeError, "int32 and the source uint32", device, host.view("uint32")),
        (TypeError, "types must", device, host.astype(">i4")),
        (TypeError, "types must", dates, numpy.zeros(3, "M8[ms]")),
        (TypeError, "type object", dates, numpy.zeros(3, object)),
        (TypeError, "list: it is not an array", device, [1]),
        (TypeError, "one array must be on the host", device, device),
        (TypeError, "one array must be on the host", host.copy(), host),
        (ValueError, r"\(6, 6, 6\) and the source \(216,\)", device, host.ravel()),
        (ValueError, "shapes must", device, host[:5]),
        (ValueError, "strides", device, host.T),
        (ValueError, "strides", device, host[::-1]),
        (ValueError, "strides", device, numpy.broadcast_to(host[0], host.shape)),
        (ValueError, "strides", OnDevice(view[::2, ::2, :3]), host[:3, :3, :3]),
        (ValueError, "strides", OnDevice(view[0]), skew(host, (6, 6), (4, 4))),
        (ValueError, "strides", host[0].copy(), broadcast),
        (ValueError, "multiples", OnDevice(view[0]), skew(host, (6, 6), (25, 4))),
        (ValueError, "read-only", numpy.broadcast_to(host, host.shape), device),
        (gpuctx.Error, "past the end", OnDevice(skew(view, (217,), (4,))), noise(217, "int32")),
    ]:
        with pytest.raises(error, match=words):
            gpuctx.copy(destination, source)
    assert not view.any() and host.any()


def test_it_follows_the_stream_and_lets_other_threads_run():
    """The callback needs the interpreter's lock."""
    device, let_go = device_zeros(100, "uint8"), threading.Event()
    queue_callback(lambda: let_go.wait(20) and device.fill(7))
    threading.Timer(0.1, let_go.set).start()
    on_stream = OnDevice(device, gpuctx.current_stream().handle)
    assert (gpuctx.copy(numpy.zeros(100, "uint8"), on_stream) == 7).all()


def test_any_producer_of_dlpack_will_do():
    class Producer:
        def __init__(self, array):
            self.__dlpack_device__, self.array = array.__dlpack_device__, array

        def __dlpack__(self):
            return self.array.__dlpack__()

    host, device = noise(100), device_zeros(100, "uint8")
    gpuctx.copy(OnDevice(device), Producer(host))
    assert (device == host).all()


class Framework:
    def __init__(self, name):
        self.name, self.module = name, __import__("numba.cuda" if name == "numba" else name)

    def upload(self, host):
        if self.name == "torch":
            return self.module.tensor(host, device="cuda")
        return self.module.array(host) if self.name == "cupy" else self.module.cuda.to_device(host)

    def download(self, array):
        if self.name == "torch":
            return array.cpu().numpy()
        return array.get() if self.name == "cupy" else array.copy_to_host()


@pytest.mark.gpu("cupy", "torch", "numba")
@pytest.mark.parametrize("name", ["cupy", "torch", "numba"])
def test_each_framework_agrees(name):
    framework = Framework(name)
    hosts = [noise(nbytes) for nbytes in SIZES] + [noise((5, 3), each) for each in "?blefdF"]
    for host in hosts + [noise(7, "i4,f4")] * (name == "numba"):
        device = gpuctx.copy(framework.upload(numpy.zeros_like(host)), host)
        assert framework.download(device).tobytes() == host.tobytes()
        assert gpuctx.copy(numpy.zeros_like(host), device).tobytes() == host.tobytes()
    for key, view in VIEWS.items():
        if name == "numba" and key in ("scalar", "transposed", "with ones"):
            continue
        host = noise((12, 10, 8), "int32")
        expected, back = numpy.zeros_like(host), numpy.zeros_like(host)
        device = framework.upload(expected)
        view(expected)[...] = view(host)
        gpuctx.copy(view(back), gpuctx.copy(view(device), view(host)))
        assert (framework.download(device) == expected).all() and (back == expected).all(), key
    with pytest.raises(TypeError, match="types must"):
        gpuctx.copy(device, host.astype("float32"))
    with pytest.raises(ValueError, match="shapes must"):
        gpuctx.copy(host[1:], device)


@pytest.mark.gpu("cupy", "torch", "numba")
@pytest.mark.parametrize("name", ["cupy", "torch", "numba"])
def test_a_copy_follows_the_frameworks_stream(name):
    import cupy
    import torch
    from numba import cuda

    slow_copy = cupy.RawKernel(SLOW_COPY, "slow_copy")
    stream, ones = cupy.cuda.Stream(non_blocking=True), cupy.ones(1, "float32")
    for count, cycles in ((1, 1), (1, A_WHILE), (8 * MIB, A_WHILE)):
        array = cupy.zeros(count, "float32")
        cupy.cuda.runtime.deviceSynchronize()
        with stream:
            theirs = cuda.as_cuda_array(array, sync=False) if name == "numba" else array
            scope = stream if name == "cupy" else torch.cuda.stream(None)
        if name == "torch":
            theirs = torch.from_dlpack(array)
            scope = torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr))
        elif name == "numba":
            theirs.stream = cuda.external_stream(stream.ptr)
        with scope:
            slow_copy((1,), (1,), (ones, array, cupy.int64(cycles)), stream=stream)
            assert gpuctx.copy(numpy.zeros(count, "float32"), theirs)[0] == 1
            slow_copy((1,), (1,), (ones, array, cupy.int64(cycles)), stream=stream)
            gpuctx.copy(theirs, numpy.full(count, 2, "float32"))
        assert stream.done and array[0].item() == 2


@pytest.mark.gpu("cupy")
def test_cupys_odd_arrays():
    import cupy

    floats, pinned = noise((4, 3), "float32"), cupy.cuda.alloc_pinned_memory(48)
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        managed = gpuctx.copy(cupy.empty((4, 3), "float32"), floats)
    back = gpuctx.copy(numpy.ndarray((4, 3), "float32", pinned), managed)
    assert (back == floats).all()
    skewed = cupy.ndarray((4, 1), "complex64", managed.data, strides=(12, 8))
    with pytest.raises(ValueError, match="multiples"):
        gpuctx.copy(numpy.zeros((4, 1), "complex64"), skewed)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(gpuctx.Error, match="cannot be captured"):
            gpuctx.copy(managed, floats)
        stream.end_capture()


@pytest.mark.gpu("torch")
def test_autograd_and_lazy_views_are_respected():
    import ml_dtypes

    with on_pool() as torch:
        host = noise(4, "float32")
        weights, saved = torch.ones(4, device="cuda", requires_grad=True), torch.ones(4).cuda()
        with pytest.raises(ValueError, match="no_grad"):
            gpuctx.copy(weights, host)
        with torch.no_grad():
            gpuctx.copy(weights, host)
        assert (gpuctx.copy(torch.zeros(4), weights).numpy() == host).all()
        loss = (weights * saved).sum()
        gpuctx.copy(saved, host)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
        with pytest.raises(ValueError, match="resolve_conj"):
            gpuctx.copy(numpy.zeros(4, "F"), torch.ones(4, dtype=torch.cfloat).cuda().conj())
        with torch.inference_mode():
            brain = torch.zeros(4, dtype=torch.bfloat16, device="cuda")
            gpuctx.copy(brain, host.astype(ml_dtypes.bfloat16))
            assert brain.tolist() == host.tolist()


@pytest.mark.gpu("cupy", "torch")
def test_sixteen_threads_copy_beside_captures():
    import cupy
    import gpuctx.cupy

    gpuctx.cupy.install()

    def work(index):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            for nbytes in (1000 + index, 300_000 + index, 9 * MIB + index) * 5:
                host = noise(nbytes)
                device = gpuctx.copy(cupy.empty(nbytes, "uint8"), host)
                device += 1
                stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
                result = device + 1
                stream.end_capture().launch(stream)
                assert (gpuctx.copy(numpy.empty_like(host), result) == host + 2).all()

    work(0)
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))
