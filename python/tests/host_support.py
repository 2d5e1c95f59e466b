"""What the tests on the host backend share."""

import ctypes
import types

import gpuctx
from gpuctx import _native

MIB = 1 << 20
DEFAULT_STREAM = types.SimpleNamespace(ptr=0)


def stream_of_c_code():
    """A stream that Python has no promise about, and what destroys it."""
    gpuctx.set_option("stream_cache", 0)
    library, context, handle = _native.library(), ctypes.c_void_p(), ctypes.c_void_p()
    _native.check(library.gpuctx_create(0, ctypes.byref(context)))
    _native.check(library.gpuctx_exec_stream(context, ctypes.byref(handle)))
    return types.SimpleNamespace(ptr=handle.value), lambda: library.gpuctx_destroy(context)


def stream_of_no_context():
    """The library has no promise about this one either."""
    library, context, handle = _native.library(), _native.current_context(), ctypes.c_void_p()
    resource_exec_stream = 3
    _native.check(library.gpuctx_exec_stream(context, ctypes.byref(handle)))
    _native.check(library.gpuctx_detach(context, resource_exec_stream, ctypes.byref(handle)))
    return types.SimpleNamespace(ptr=handle.value)


_queued = []


def queue_callback(function):
    """On the exec stream of this thread's context."""
    _queued.append(callback := ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function()))
    _native.check(_native.library().gpuctx_launch_host(_native.current_context(), callback, None))


def in_callback(function):
    queue_callback(function)
    gpuctx.sync()
