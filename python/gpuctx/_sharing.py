"""Lets another process map a live block of the pool, where it lies.

CUDA's own handles cover only slabs. Mapped memory travels as file descriptors, one for each piece,
so a thread of the exporter hands those out to whoever shows the offer. As with a framework's own
pool, the other process can then reach the block's neighbours too.
"""

import contextlib
import dataclasses
import functools
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener

from . import _driver
from ._errors import Error


@dataclasses.dataclass(frozen=True)
class Offer:
    """Any number of processes of this user can open it, while the exporter and its block live."""

    server: str
    key: bytes
    pieces: tuple[_driver.Range, ...]
    offset: int  # of the block, in the first piece


@contextlib.contextmanager
def _socket_of(connection: Connection) -> Iterator[socket.socket]:
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as copy:
        yield copy


class Server:
    def __init__(self, export: Callable[[int], int]) -> None:
        self._export = export
        self._key = os.urandom(32)
        self._listener = Listener(family="AF_UNIX", backlog=128, authkey=self._key)
        threading.Thread(target=self._serve, name="gpuctx-sharing", daemon=True).start()

    def offer(self, pieces: Sequence[_driver.Range], address: int) -> Offer:
        return Offer(
            str(self._listener.address), self._key, tuple(pieces), address - pieces[0].start
        )

    def _serve(self) -> None:
        while True:
            # The other side sees the connection close, and raises.
            with (
                contextlib.suppress(OSError, EOFError, AuthenticationError, Error),
                self._listener.accept() as connection,
                _socket_of(connection) as peer,
            ):
                for start in connection.recv():
                    descriptor = self._export(start)
                    try:
                        socket.send_fds(peer, [b"."], [descriptor])
                    finally:
                        os.close(descriptor)


def descriptors(offer: Offer) -> Iterator[int]:
    """One for each piece, which is closed when the next is asked for."""
    try:
        with Client(offer.server, authkey=offer.key) as connection, _socket_of(connection) as peer:
            connection.send([piece.start for piece in offer.pieces])
            for _ in offer.pieces:
                received = socket.recv_fds(peer, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
                if not received:
                    raise EOFError("it sent no memory")
                try:
                    yield received[0]
                finally:
                    os.close(received[0])
    except (OSError, EOFError, AuthenticationError) as error:
        raise Error(
            f"gpuctx cannot get shared memory from the process that offered it ({error}). That "
            "process must be this user's, and keep the memory until it has been opened here."
        ) from error


@functools.cache
def _server() -> Server:
    return Server(_driver.export_piece)


def offer(device: int, address: int, nbytes: int) -> Offer | None:
    """None for a block in a slab, where CUDA's own handles work."""
    with _driver.on_device(device):
        pieces = _driver.pieces_under(address, nbytes)
        if not pieces:
            return None
        try:
            os.close(_driver.export_piece(pieces[0].start))
        except Error as error:
            raise Error(
                f"gpuctx cannot export mapped memory on this device ({error}): "
                "set GPUCTX_BACKING=slabs"
            ) from error
    return _server().offer(pieces, address)


class Mapping:
    """An offered block, in this process."""

    def __init__(self, offer: Offer, device: int) -> None:
        self._device = device
        sizes = [piece.size for piece in offer.pieces]
        with _driver.on_device(device):
            self._range = _driver.map_pieces(device, sizes, descriptors(offer))
        self.address = self._range.start + offer.offset

    def close(self) -> None:
        """Waits for the device, as closing one of CUDA's own handles does."""
        with _driver.on_device(self._device):
            _driver.unmap(self._range)
