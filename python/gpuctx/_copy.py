"""Copies between an array on the host and one on a GPU. native/copy.c checks and makes them."""

import ctypes
import functools
import sys
from collections.abc import Callable
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, TypeVar

from . import _native

Destination = TypeVar("Destination")

# A DLPack capsule or a `_Tensor`, and the stream that the array's framework would use.
Description = tuple[Any, int]

_ON_CPU, _ON_CUDA, _MANAGED = 1, 2, 13
_NO_ORDER, _LEGACY_STREAM = -1, 1
_OPAQUE = 3
_TYPE_OF_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_TYPE_OF_NAME = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
_WRONG_PLACES, _WRONG_TYPES, _WRONG_SHAPES = -1, -2, -3


class _Tensor(ctypes.Structure):
    """A DLTensor, for an array that gives none: Numba's, and those that DLPack has no words for."""

    _fields_ = [
        ("data", c_void_p),
        *((name, c_int32) for name in ("place", "device", "axes")),
        *(("type", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64))),
        ("byte_offset", c_uint64),
    ]


@functools.cache
def _type_of(dtype: Any) -> tuple[int, int, int]:
    if dtype.hasobject or dtype.itemsize >= 1 << 16:
        raise TypeError(f"gpuctx cannot copy elements of type {dtype}")
    code = _TYPE_OF_NAME.get(dtype.name, _TYPE_OF_KIND.get(dtype.kind))
    if code is None or not dtype.isnative or dtype.itemsize > 16:
        return _OPAQUE, 8, dtype.itemsize
    return code, 8 * dtype.itemsize, 1


def _from_interface(interface: dict[str, Any], dtype: Any, place: int, writes: bool) -> _Tensor:
    (address, is_read_only), shape = interface["data"], interface["shape"]
    if writes and is_read_only:
        raise ValueError("the destination is read-only")
    numbers = c_int64 * len(shape)
    tensor = _Tensor(address, place, -1, len(shape), *_type_of(dtype), numbers(*shape))
    if strides := interface.get("strides"):
        if any(
            step % dtype.itemsize for step, size in zip(strides, shape, strict=True) if size > 1
        ):
            raise ValueError(f"the strides {strides} are not multiples of an element's size")
        tensor.strides = numbers(*(step // dtype.itemsize for step in strides))
    return tensor


def _describe_numpy(array: Any, writes: bool) -> Description:
    try:
        return array.__dlpack__(), 0
    except BufferError:
        return _from_interface(array.__array_interface__, array.dtype, _ON_CPU, writes), 0


def _describe_cuda_array(array: Any, writes: bool) -> Description:
    interface = array.__cuda_array_interface__
    # Numba's calls a broadcast array contiguous.
    interface = {**interface, "strides": getattr(array, "strides", interface.get("strides"))}
    return _from_interface(interface, array.dtype, _ON_CUDA, writes), interface.get("stream") or 0


def _describe_cupy(array: Any, writes: bool) -> Description:
    stream = sys.modules["cupy"].cuda.get_current_stream(array.data.device_id).ptr
    # CuPy's DLPack rounds strides to whole elements.
    if array.flags.forc:
        try:
            return array.__dlpack__(stream=_NO_ORDER), stream
        except BufferError:
            pass
    return _describe_cuda_array(array, writes)[0], stream


def _describe_torch(tensor: Any, writes: bool) -> Description:
    """These are several times as fast as `__dlpack__` and `current_stream`."""
    torch = sys.modules["torch"]
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor is a lazy view: call resolve_conj() and resolve_neg() first")
    if writes and tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("the destination requires a gradient: copy under torch.no_grad()")
    stream = torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else 0
    return torch._C._to_dlpack(tensor), stream


def _describe_other(array: Any, writes: bool) -> Description:
    """With DLPack, its framework orders the legacy stream after its own."""
    if not hasattr(array, "__dlpack__"):
        if hasattr(array, "__cuda_array_interface__"):
            return _describe_cuda_array(array, writes)
        raise TypeError(f"gpuctx cannot copy a {type(array).__name__}: it is not an array")
    if array.__dlpack_device__()[0] in (_ON_CUDA, _MANAGED):
        return array.__dlpack__(stream=_LEGACY_STREAM), _LEGACY_STREAM
    return array.__dlpack__(), 0


@functools.cache
def _describer(kind: Any) -> Callable[[Any, bool], Description]:
    known = {
        "numpy.ndarray": _describe_numpy,
        "cupy.ndarray": _describe_cupy,
        "torch.Tensor": _describe_torch,
    }
    for base in kind.__mro__:
        if describer := known.get(f"{base.__module__}.{base.__name__}"):
            return describer
    return _describe_other


@functools.cache
def _copier() -> Callable[[object, object, int], int]:
    make = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    copier: Callable[[object, object, int], int] = make(_native.address_of("gx_copy_method"), 0, 0)
    return copier


def _refusal(mismatch: int, destination: Any, source: Any) -> Exception:
    def both(name: str) -> str:
        values = (getattr(array, name, "?") for array in (destination, source))
        return "the destination has {} and the source {}".format(*values)

    if mismatch == _WRONG_PLACES:
        return TypeError("one array must be on the host, and the other on a GPU")
    if mismatch == _WRONG_TYPES:
        return TypeError(f"the types must be the same, but {both('dtype')}")
    if mismatch == _WRONG_SHAPES:
        return ValueError(f"the shapes must be the same, but {both('shape')}")
    return ValueError(
        "the strides must lay both arrays out as the same rows, evenly spaced and in rising order: "
        "make them contiguous, in the same order"
    )


def copy(destination: Destination, source: Any) -> Destination:
    """Copies between an array on the host and one on a GPU, of one shape and type, and gives
    `destination`. The copy follows the work on the current stream of the GPU array's framework, and
    is done when this returns. Other threads run meanwhile.

    Another type is a `TypeError`. Another shape, a read-only destination, or strides that are not
    the same evenly spaced rows are a `ValueError`. A tensor that requires a gradient is written only
    under `torch.no_grad()`, and autograd sees a change in place.
    """
    target: Any = destination
    describe = _describer(target.__class__)
    to, to_stream = describe(destination, True)
    of, of_stream = _describer(source.__class__)(source, False)
    if type(to) is _Tensor and to.type == _OPAQUE and target.dtype != source.dtype:
        raise _refusal(_WRONG_TYPES, destination, source)
    status = _copier()(
        ctypes.addressof(to) if type(to) is _Tensor else to,
        ctypes.addressof(of) if type(of) is _Tensor else of,
        to_stream or of_stream,
    )
    if status < 0:
        raise _refusal(status, destination, source)
    if status:
        _native.check(status)
    if describe is _describe_torch:
        # So that autograd notices if it had saved the old values.
        sys.modules["torch"].autograd.graph.increment_version(destination)
    return destination
