"""Follows CuPy's streams to their captures and their ends, for which it has no hooks."""

import contextlib
import functools
import sys
import threading
from typing import Any

from cupy.cuda import ExternalStream, Stream, runtime

from . import _native, _nccl
from ._block import Lease, lease_of
from ._errors import Error

_destroy = Stream.__del__
_begun: set[int] = set()  # the handles on which a capture has begun and not ended
_doomed: list[Stream] = []  # dropped while they are part of another stream's capture
_watching = threading.Lock()


def _is_cupys_own(stream: Any) -> bool:
    return isinstance(stream, Stream) and getattr(stream, "_foreign_stream_ref", None) is None


def lease(stream: Any) -> Lease:
    return lease_of(stream, lasting=_is_cupys_own(stream))


def _note_end_of_capture(handle: int) -> None:
    if handle in _begun:
        _begun.remove(handle)
        _native.hooks().gx_leases_count_capture(-1)


def _destroy_doomed() -> None:
    still_capturing = []
    with contextlib.suppress(IndexError):
        while stream := _doomed.pop():
            if _native.hooks().gx_lease_revoke(stream.ptr):
                still_capturing.append(stream)
            else:
                _destroy(stream)
    _doomed.extend(still_capturing)


def _revoke_and_destroy(stream: Stream, is_exiting: Any = sys.is_finalizing) -> None:
    """Only `__del__` comes before a stream's end on every path. Arrays cannot keep the stream alive
    in a garbage cycle, and weak references fire too late outside one."""
    if is_exiting():
        return
    if not (hasattr(stream, "_gpuctx_lease") and _is_cupys_own(stream)):
        _destroy(stream)
        return
    if stream.ptr in _begun and stream.ptr != runtime.streamPerThread:
        # Destroying it would end this capture too.
        with contextlib.suppress(runtime.CUDARuntimeError):
            runtime.graphDestroy(runtime.streamEndCapture(stream.ptr))
        _note_end_of_capture(stream.ptr)
    _doomed.append(stream)
    _destroy_doomed()


def _watch_captures(kind: Any) -> None:
    begin, end = kind.begin_capture, kind.end_capture

    @functools.wraps(begin)
    def begin_capture(stream: Any, *arguments: Any, **options: Any) -> None:
        # A capturing stream cannot be asked who it is. A refusal is for an allocation to report.
        with contextlib.suppress(Error):
            lease(stream)
        _nccl.guard_captures()
        begin(stream, *arguments, **options)
        if stream.ptr not in _begun:
            _begun.add(stream.ptr)
            _native.hooks().gx_leases_count_capture(1)

    @functools.wraps(end)
    def end_capture(stream: Any) -> Any:
        if stream.ptr in _begun:
            _native.hooks().gx_leases_keep_for_graph(stream.ptr)
        try:
            return end(stream)
        finally:
            _note_end_of_capture(stream.ptr)
            _destroy_doomed()

    kind.begin_capture, kind.end_capture = begin_capture, end_capture


def watch() -> None:
    """Only the first call does anything."""
    if _watching.acquire(blocking=False):
        Stream.__del__ = _revoke_and_destroy
        _watch_captures(Stream)
        _watch_captures(ExternalStream)
