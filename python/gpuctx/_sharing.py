"""Lets another process map a live block of the pool, where it lies.

CUDA's own handles cover only slabs. Mapped memory travels as file descriptors, one for each piece,
which native/offer_server.c hands out to whoever shows a ticket. A piece cannot be mapped in part,
so, as with a framework's own pool, the other process can reach the block's neighbours too.
The sender keeps a descriptor for each offered piece, up to half of those that it may have.
"""

import ctypes
import os
import socket
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import _driver, _native
from ._errors import Error

_TICKET = struct.Struct("24sQ")  # a gx_ticket: the offer's part, and the piece's number
_NUMBER = struct.Struct("i")
_CREDENTIALS = struct.Struct("iII")  # a struct ucred
_PATIENCE_SECONDS = 60

Piece = tuple[int, int, int]  # its start and size in the sender, and its number


class Offer(NamedTuple):
    """Any number of processes of this user can open it, while the sender and its block live."""

    server: str
    user: int
    key: bytes
    address: int
    pieces: tuple[Piece, ...]


def _new_socket() -> socket.socket:
    """Its name is in no folder, so it needs no clean-up and suits any TMPDIR."""
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
    made.bind(f"\0gpuctx-{os.urandom(16).hex()}")
    return made


_servers: dict[int, str] = {}  # by process, since a forked child has none
_starting = threading.Lock()


def _server() -> str:
    with _starting:
        if os.getpid() not in _servers:
            with _new_socket() as server:
                server.setblocking(True)
                if error := _native.hooks().gx_offers_serve(server.fileno()):
                    raise Error(f"gpuctx cannot start its thread for sharing: {os.strerror(error)}")
                _servers[os.getpid()] = server.getsockname().decode()
                server.detach()
        return _servers[os.getpid()]


def offer_pieces(
    owner: int, address: int, pieces: Iterable[tuple[int, int, int]], exporter: object
) -> Offer:
    """Each piece is a start, a size and a mark."""
    server, ticket, numbered = _server(), ctypes.create_string_buffer(_TICKET.size), []
    for start, size, mark in pieces:
        if not _native.hooks().gx_offer_piece(owner, start, mark, exporter, ticket):
            raise Error(
                "gpuctx cannot export mapped memory. Either this process has no file descriptor "
                "left, or the device cannot do that: then set GPUCTX_BACKING=slabs"
            )
        key, number = _TICKET.unpack(ticket)
        numbered.append((start, size, number))
    return Offer(server, os.getuid(), key, address, tuple(numbered))


def offer(owner: int, device: int, address: int, nbytes: int) -> Offer | None:
    """None for a block in a slab, where CUDA's own handles work. native/offers.h says what an
    owner must do."""
    with _driver.on_device(device):
        if pieces := _driver.pieces_under(address, nbytes):
            marked = [(*piece, _driver.allocation_id(piece.start)) for piece in pieces]
            return offer_pieces(owner, address, marked, _native.address_of("gx_export_piece"))
    return None


def _fetch(line: socket.socket, ticket: bytes) -> int:
    line.send(ticket)
    room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(_NUMBER.size)
    parts = {kind: data for _, kind, data in line.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)[1]}
    if not parts.get(socket.SCM_RIGHTS):
        raise OSError("it no longer offers that memory, or no file descriptor is left")
    descriptor: int = _NUMBER.unpack_from(parts[socket.SCM_RIGHTS])[0]
    if _CREDENTIALS.unpack(parts[socket.SCM_CREDENTIALS])[1] != os.getuid():
        os.close(descriptor)
        raise PermissionError("another user answered")
    return descriptor


def descriptors(offer: Offer, pieces: Iterable[Piece]) -> Iterator[int]:
    """One for each of those pieces, which is closed when the next is asked for."""
    try:
        if offer.user != os.getuid():
            raise PermissionError("it is another user's")
        with _new_socket() as line:
            line.settimeout(_PATIENCE_SECONDS)
            line.connect(offer.server)
            for _, _, number in pieces:
                descriptor = _fetch(line, _TICKET.pack(offer.key, number))
                try:
                    yield descriptor
                finally:
                    os.close(descriptor)
    except OSError as error:
        raise Error(
            f"gpuctx cannot get shared memory from the process that offered it ({error}). That "
            "process must be this user's, be in this network namespace, and keep the memory until "
            "it has been opened here."
        ) from error
