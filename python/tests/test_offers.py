"""Offers and their mappings, with files in memory for pieces."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import resource
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import gpuctx
import pytest
from gpuctx import _driver, _mapping, _native, _sharing

GIB = 1 << 30
exported = []


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t)
def export_file(start):
    """The file says which piece it is."""
    if not start:
        return -1
    exported.append(start)
    descriptor = os.memfd_create("piece")
    os.write(descriptor, str(start).encode())
    return descriptor


def make_offer(owner, starts, mark=0):
    pieces = [(start, 2, mark) for start in starts]
    return _sharing.offer_pieces(owner, starts[0] + 1, pieces, export_file)


def read_pieces(offer):
    return [int(os.pread(each, 64, 0)) for each in _sharing.descriptors(offer, offer.pieces)]


def open_pieces():
    links = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(f"/proc/self/fd/{name}"))
    return sum("memfd:piece" in link for link in links)


def in_fork(function):
    if not (child := os.fork()):
        try:
            os._exit(0 if function() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_an_offer_of_more_pieces_than_descriptors_opens_many_times():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    starts = list(range(2, 6000, 2))
    offer = make_offer(1, starts)
    assert 0 < open_pieces() <= 128
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        assert list(other.map(read_pieces, [offer] * 2)) == [starts] * 2
    _native.hooks().gx_offer_withdraw(1)
    assert open_pieces() <= 1  # the server may still be closing its own


def test_the_program_keeps_the_descriptors_that_select_takes():
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    make_offer(1, range(2, 2600, 2))
    assert open_pieces() == 1299 and max(os.dup(0) for _ in range(500)) < 1024


def test_a_piece_is_exported_once_and_renumbered_when_it_may_be_another():
    first, second = make_offer(1, [2, 4]), make_offer(2, [4, 6])
    assert make_offer(1, [2, 4]) == first and first.pieces[1] == second.pieces[0]
    assert exported == [2, 4, 6]
    _native.hooks().gx_offer_withdraw(1)
    again = make_offer(1, [2, 4])
    assert again.pieces[0] != first.pieces[0] and again.pieces[1] == first.pieces[1]
    assert read_pieces(second) == [4, 6]
    assert make_offer(3, [6], mark=1).pieces[0] != second.pieces[1]


def test_a_receiver_gets_only_what_is_on_offer():
    offer, other, withdrawn = make_offer(1, [2]), make_offer(2, [4]), make_offer(3, [2])
    _native.hooks().gx_offer_withdraw(3)
    for bad in (
        withdrawn,
        offer._replace(pieces=other.pieces),
        offer._replace(key=offer.key[:8] + other.key[8:]),
        offer._replace(key=offer.key[:16] + other.key[16:]),
        offer._replace(server=offer.server + "x"),
        offer._replace(user=offer.user + 1),
    ):
        with pytest.raises(gpuctx.Error, match="gpuctx cannot get shared memory"):
            read_pieces(bad)
    assert read_pieces(offer) == [2]
    with pytest.raises(gpuctx.Error, match="BACKING=slabs"):
        make_offer(4, [0])


def ask(offer, message, ancillary=()):
    line = _sharing._new_socket()
    line.connect(offer.server)
    line.sendmsg([message], ancillary)
    return line


def has_answer(line):
    try:
        return bool(line.recv(1, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return False


def ticket_of(offer):
    return _sharing._TICKET.pack(offer.key, offer.pieces[0][2])


def test_paused_receivers_and_nonsense_hold_nobody_up():
    offer = make_offer(1, [2])
    paused = [ask(offer, ticket_of(offer)) for _ in range(50)]
    sent = export_file(8)
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, sent.to_bytes(4, sys.byteorder))]
    wrong = [ask(offer, each, rights) for each in (pickle.dumps([2]), b"", ticket_of(offer) + b"!")]
    os.close(sent)
    assert read_pieces(offer) == [2]
    assert all(map(has_answer, paused)) and not any(map(has_answer, wrong))
    assert open_pieces() <= 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_nothing():
    offer = make_offer(1, [2])

    def is_ignored():
        os.setresuid(12345, 12345, 0)
        line = ask(offer, ticket_of(offer))
        os.setresuid(0, 0, 0)
        return read_pieces(offer) == [2] and not has_answer(line)

    assert in_fork(is_ignored)


def test_a_forked_child_keeps_no_piece():
    offer = make_offer(1, [2, 4])
    assert in_fork(lambda: open_pieces() == 0 and read_pieces(offer) == [2, 4])


SENDER = """
import atexit, ctypes, os, pickle, sys
sys.path.append(sys.argv[1])
atexit.register(ctypes.PyDLL(None).getchar)  # it holds the interpreter's lock, during the exit
from test_offers import make_offer
os.write(1, pickle.dumps(make_offer(1, [2, 4])))
"""


def test_the_sender_need_not_run_python(tmp_path):
    (long := tmp_path / ("long" * 50)).mkdir()
    command, pipe = [sys.executable, "-c", SENDER, os.path.dirname(__file__)], subprocess.PIPE
    environment = {**os.environ, "TMPDIR": str(long)}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as sender:
        offer = pickle.load(sender.stdout)
        assert all(read_pieces(offer) == [2, 4] for _ in range(100))
    with pytest.raises(gpuctx.Error, match="refused"):
        read_pieces(offer)


class Driver:
    """Keeps what is mapped where, and refuses what the real one does."""

    def __init__(self):
        self.ranges, self.mapped, self.maps, self.may_wait = [], {}, 0, True
        self.on_device = lambda device: contextlib.nullcontext()
        self.unreserve, self.Range = self.ranges.remove, _driver.Range

    def reserve(self, size):
        self.ranges.append(self.Range(max(map(sum, self.ranges), default=1 << 50), size))
        return self.ranges[-1].start

    def map_piece(self, place, descriptor, device):
        gc.collect()
        assert any(each.start <= place.start and sum(place) <= sum(each) for each in self.ranges)
        assert not any(each.start < sum(place) and place.start < sum(each) for each in self.mapped)
        self.mapped[place] = int(os.pread(descriptor, 64, 0))
        self.maps += 1

    def unmap(self, place):
        del self.mapped[place]

    def try_to_synchronize(self, device):
        return self.may_wait

    def senders_address(self, address):
        (place,) = (each for each in self.mapped if each.start <= address < sum(each))
        return self.mapped[place] + address - place.start


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(_mapping, "_driver", fake := Driver())
    yield fake
    assert not (fake.mapped or fake.ranges or _mapping._windows)


def test_blocks_map_their_pieces_once_and_side_by_side(driver):
    spans = [[GIB + 2], [GIB + 2, GIB + 4], [GIB, GIB + 2], [2 * GIB - 2, 2 * GIB]]
    offers = [make_offer(owner, span) for owner, span in enumerate(spans)]
    mappings = [_mapping.Mapping(offer, 0) for offer in offers * 2]
    assert driver.maps == 5
    for offer, mapping in zip(offers * 2, mappings, strict=True):
        for offset in range(2 * len(offer.pieces) - 1):
            assert driver.senders_address(mapping.address + offset) == offer.address + offset
        mapping.close()


def test_a_new_piece_at_an_old_address_is_mapped_anew(driver):
    old = _mapping.Mapping(make_offer(1, [GIB]), 0)
    _native.hooks().gx_offer_withdraw(1)
    new = _mapping.Mapping(make_offer(1, [GIB]), 0)
    assert new.address != old.address and driver.maps == 2
    old.close()
    new.close()


def test_a_failed_mapping_leaves_nothing(driver):
    offer = make_offer(1, [GIB])
    with pytest.raises(gpuctx.Error):
        _mapping.Mapping(offer._replace(pieces=(*offer.pieces, (GIB + 2, 2, 99))), 0)
    assert driver.maps == 1


def test_a_close_in_a_callback_is_finished_by_the_next_call(driver):
    closed, mapping = [], _mapping.Mapping(make_offer(1, [GIB]), 0)
    driver.may_wait = False
    mapping.close(lambda: closed.append(True))
    assert driver.mapped and not closed
    driver.may_wait = True
    other = _mapping.Mapping(make_offer(2, [GIB + 2]), 0)
    assert closed and len(driver.mapped) == 1
    driver.may_wait = False
    other.close()
    driver.may_wait = True
    gpuctx.trim(0)


def test_a_forked_child_does_not_close_its_parents_mapping(driver):
    closed, mapping = [], _mapping.Mapping(make_offer(1, [GIB]), 0)
    assert in_fork(lambda: mapping.close(lambda: closed.append(True)) or not closed)
    mapping.close()


def test_the_collector_may_close_one_while_another_opens(driver):
    class Owner:
        def __del__(self):
            self.mapping.close()

    gc.disable()
    owner = Owner()
    owner.mapping, owner.cycle = _mapping.Mapping(make_offer(1, [GIB]), 0), owner
    del owner
    mapping = _mapping.Mapping(make_offer(2, [GIB, GIB + 2]), 0)
    assert len(driver.mapped) == 2 and not _mapping._idle
    mapping.close()
