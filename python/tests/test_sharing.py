"""Memory that other processes map."""

import dataclasses
import gc
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor

import gpuctx
import pytest
from gpuctx import _driver, _sharing
from torch_support import A_WHILE, MIB, on_pool

backings = pytest.mark.parametrize("backing", ["pages", "slabs"])


def other_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def export_fake_piece(start):
    if not start:
        raise gpuctx.Error("it is not mapped")
    descriptor = os.memfd_create("piece")
    os.write(descriptor, str(start).encode())
    return descriptor


def read_pieces(offer):
    return [int(os.pread(descriptor, 64, 0)) for descriptor in _sharing.descriptors(offer)]


def test_an_offer_opens_many_times_and_leaks_no_descriptor():
    pieces = [_driver.Range(start, 2) for start in range(2, 6000, 2)]
    offer = _sharing.Server(export_fake_piece).offer(pieces, 3)
    assert offer.offset == 1
    with other_process() as other:
        assert list(other.map(read_pieces, [offer] * 2)) == [[piece.start for piece in pieces]] * 2
    before = len(os.listdir("/proc/self/fd"))
    read_pieces(offer)
    assert len(os.listdir("/proc/self/fd")) <= before + 3  # the server may still be closing its own


def test_a_bad_offer_is_named_and_the_server_goes_on():
    offer = _sharing.Server(export_fake_piece).offer([_driver.Range(2, 2)], 2)
    for change in (
        {"key": b"?"},
        {"pieces": [_driver.Range(0, 2)]},
        {"server": offer.server + "x"},
    ):
        with pytest.raises(gpuctx.Error, match="gpuctx cannot get shared memory"):
            read_pieces(dataclasses.replace(offer, **change))
    assert read_pieces(offer) == [2]


def install_torch():
    with on_pool():
        pass


def add_one(*tensors):
    sums = [tensor.sum().item() for tensor in tensors]
    for tensor in tensors:
        tensor += 1
    tensors[0].item()
    return sums


@pytest.mark.gpu("torch")
@backings
@pytest.mark.parametrize("receiver_is_on_pool", [False, True])
def test_tensors_are_shared_where_they_lie(backing, receiver_is_on_pool):
    gpuctx.set_option("backing", backing)
    with on_pool() as torch, other_process() as other:
        if receiver_is_on_pool:
            other.submit(install_torch).result()
        counts = (1, 0, 1000, 40 * MIB)
        tensors = [torch.zeros(count, dtype=torch.int64, device="cuda") for count in counts]
        addresses = [tensor.data_ptr() for tensor in tensors]
        for value in (1, 5):  # the second time, the receiver is fast enough to come too early
            torch.cuda._sleep(A_WHILE)
            for tensor in tensors:
                tensor.fill_(value)
            sums = other.submit(add_one, *tensors).result()
            assert sums == [value * count for count in counts]
            assert all((tensor == value + 1).all() for tensor in tensors)
        assert [tensor.data_ptr() for tensor in tensors] == addresses
        other.submit(gc.collect).result()
        del tensor, tensors
        gc.collect()
        torch.cuda.ipc_collect()
        assert gpuctx.stats().live_bytes == 0


@pytest.mark.gpu("torch")
def test_a_mem_pool_says_how_to_share():
    with on_pool("mem_pool") as torch, pytest.raises(gpuctx.Error, match="gpuctx.*BACKING=slabs"):
        torch.ones(8, device="cuda").untyped_storage()._share_cuda_()


def double_in_place(pickled):
    with pickle.loads(pickled) as array:
        host = array.copy_to_host()
        array.copy_to_device(2 * host)
    return host[-1]


@pytest.mark.gpu("numba")
@backings
def test_numba_arrays_are_shared(backing):
    import numpy
    from gpuctx import numba as adapter
    from numba import cuda

    gpuctx.set_option("backing", backing)
    adapter.install()
    neighbour, array = (cuda.to_device(numpy.arange(count)) for count in (100, 20 * MIB))
    with other_process() as other:
        pickled = pickle.dumps(array[10:].get_ipc_handle())
        assert other.submit(double_in_place, pickled).result() == 20 * MIB - 1
    assert array[8:12].copy_to_host().tolist() == [8, 9, 20, 22] and neighbour[99] == 99


@pytest.mark.gpu("cupy")
def test_cupy_says_how_to_get_a_plain_handle():
    import cupy
    from gpuctx import cupy as adapter

    adapter.install()
    array = cupy.ones(8)
    with pytest.raises(gpuctx.Error, match=r"gpuctx.*MemoryPool\(\).malloc"):
        cupy.cuda.runtime.ipcGetMemHandle(array.data.ptr)
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        array = cupy.ones(8)
    assert len(cupy.cuda.runtime.ipcGetMemHandle(array.data.ptr)) == 64
