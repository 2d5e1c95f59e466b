"""Another process's blocks, in this one.

Blocks share pieces, and mapping one is slow. So a window repeats a stretch of the sender's
addresses, and each piece is mapped once, at its own place there, for as long as a block uses it.
"""

import atexit
import collections
import contextlib
import os
import threading
from collections.abc import Callable, Sequence

from . import _driver, _sharing
from ._sharing import Offer, Piece

_WINDOW_UNIT = 1 << 30

_lock = threading.Lock()
_windows: dict[tuple[str, int, int], list["_Window"]] = {}

# A mapping is closed by the garbage collector, which may run in a stream callback, or under the
# lock. So it goes through these queues, and whoever can moves it on.
_in_use: collections.deque["Mapping"] = collections.deque()  # perhaps, by queued work
_idle: collections.deque["Mapping"] = collections.deque()


class _Window:
    """The lock is held."""

    def __init__(self, key: tuple[str, int, int], end: int) -> None:
        self._key = key
        _, self._device, first = key
        size = end - first + (first - end) % _WINDOW_UNIT
        with _driver.on_device(self._device):
            self._range = _driver.Range(_driver.reserve(size), size)
        self.shift = self._range.start - first
        self._users: dict[Piece, int] = {}
        _windows.setdefault(key, []).append(self)

    def has_room_for(self, pieces: Sequence[Piece]) -> bool:
        """The sender may have put other pieces where ones that are still mapped here were."""
        return all(piece in self._users or self._is_free(*piece[:2]) for piece in pieces)

    def _is_free(self, start: int, size: int) -> bool:
        return start + size + self.shift <= sum(self._range) and not any(
            other < start + size and start < other + other_size
            for other, other_size, _ in self._users
        )

    def _place_of(self, piece: Piece) -> _driver.Range:
        return _driver.Range(piece[0] + self.shift, piece[1])

    def use(self, offer: Offer) -> None:
        if missing := [piece for piece in offer.pieces if piece not in self._users]:
            try:
                self._map(offer, missing)
            except BaseException:
                self._unmap_unused(missing)
                raise
        for piece in offer.pieces:
            self._users[piece] += 1

    def _map(self, offer: Offer, pieces: Sequence[Piece]) -> None:
        with _driver.on_device(self._device):
            for piece, descriptor in zip(pieces, _sharing.descriptors(offer, pieces), strict=True):
                _driver.map_piece(self._place_of(piece), descriptor, self._device)
                self._users[piece] = 0

    def leave(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            self._users[piece] -= 1
        self._unmap_unused(pieces)

    def _unmap_unused(self, pieces: Sequence[Piece]) -> None:
        with _driver.on_device(self._device):
            for piece in pieces:
                if self._users.get(piece) == 0:
                    _driver.unmap(self._place_of(piece))
                    del self._users[piece]
            if not self._users:
                _windows[self._key].remove(self)
                if not _windows[self._key]:
                    del _windows[self._key]
                _driver.unreserve(self._range)


def _window_for(offer: Offer, device: int) -> _Window:
    start, (last_start, last_size, _) = offer.pieces[0][0], offer.pieces[-1]
    key = (offer.server, device, start - start % _WINDOW_UNIT)
    for window in _windows.get(key, ()):
        if window.has_room_for(offer.pieces):
            return window
    return _Window(key, last_start + last_size)


class Mapping:
    """An offered block."""

    def __init__(self, offer: Offer, device: int) -> None:
        self.device, self._pieces, self._process = device, offer.pieces, os.getpid()
        with _lock:
            self._window = _window_for(offer, device)
            self._window.use(offer)
        self.address = offer.address + self._window.shift
        if _in_use or _idle:
            finish_closing()

    def close(self, then: Callable[[], object] = lambda: None) -> None:
        """Waits for the device, as closing one of CUDA's own handles does. Where that is not
        allowed, the next opening, closing or trim does it."""
        self._then = then
        _in_use.append(self)
        finish_closing()

    def leave(self) -> None:
        if self._process == os.getpid():  # a forked child's is still its parent's
            self._then()
            self._window.leave(self._pieces)


@atexit.register
def finish_closing() -> None:
    with contextlib.suppress(IndexError):
        while mapping := _in_use.pop():
            if not _driver.try_to_synchronize(mapping.device):
                _in_use.append(mapping)
                return
            _idle.append(mapping)
    while _idle and _lock.acquire(blocking=False):
        try:
            if _idle:
                _idle.pop().leave()
        finally:
            _lock.release()
