"""Memory that other processes map."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import gpuctx
import pytest
from gpuctx import _driver, _mapping, _native
from torch_support import A_WHILE, MIB, on_pool

backings = pytest.mark.parametrize("backing", ["pages", "slabs"])


def other_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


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


def read_ends_and_count_maps(pickled):
    mapped, map_piece = [], _driver.map_piece
    _driver.map_piece = lambda place, *rest: (mapped.append(place), map_piece(place, *rest))
    ends = [(tensor[0].item(), tensor[-1].item()) for tensor in pickle.loads(pickled)]
    _driver.map_piece = map_piece
    gc.collect()
    return ends, len(mapped), len(_mapping._windows)


@pytest.mark.gpu("torch")
def test_many_tensors_share_their_pieces_and_all_comes_back():
    with on_pool() as torch, other_process() as other:
        descriptors = []
        for turn in range(3):
            values = range(turn, 2000)
            tensors = [torch.full((64 << i % 13,), i, device="cuda") for i in values]
            pickled = bytes(ForkingPickler.dumps(tensors))
            del tensors
            ends, maps, windows = other.submit(read_ends_and_count_maps, pickled).result()
            assert ends == [(i, i) for i in values] and not windows
            assert maps <= gpuctx.stats().held_bytes // (2 * MIB)
            torch.cuda.ipc_collect()
            torch.cuda.empty_cache()
            assert gpuctx.stats().held_bytes == 0
            descriptors.append(open_descriptors())
        assert descriptors[-1] <= descriptors[0]


LEAVES_THE_JOIN = """
import pickle, time, torch, gpuctx.torch

def child(line):
    message = line.recv_bytes()
    time.sleep(1)
    print(pickle.loads(message).sum().item())

if __name__ == "__main__":
    gpuctx.torch.install()
    spawn = torch.multiprocessing.get_context("spawn")
    mine, theirs = spawn.Pipe()
    spawn.Process(target=child, args=(theirs,)).start()
    tensor = torch.ones(7, device="cuda")
    mine.send(tensor)
"""


@pytest.mark.gpu("torch")
def test_a_parent_may_leave_the_join_to_its_exit(tmp_path):
    (script := tmp_path / "parent.py").write_text(LEAVES_THE_JOIN)
    (long := tmp_path / ("long" * 50)).mkdir()
    environment = {**os.environ, "TMPDIR": str(long)}
    ended = subprocess.run(
        [sys.executable, script], env=environment, stdout=subprocess.PIPE, check=True
    )
    assert ended.stdout == b"7.0\n"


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
    if backing == "pages":
        del array
        cuda.current_context().memory_manager.deallocations.clear()
        with other_process() as other, pytest.raises(gpuctx.Error, match="no longer offers"):
            other.submit(double_in_place, pickled).result()


@pytest.mark.gpu()
def test_memory_that_is_mapped_anew_has_another_mark():
    found = []
    for _ in range(2):
        address = _native.allocate(0, 64 * MIB)
        with _driver.on_device(0):
            found.append(_driver.allocation_id(address))
        keeps_the_range = _native.allocate(0, 64 * MIB)
        _native.hooks().gx_free_after_device(0, address)
        gpuctx.trim(0)
    assert keeps_the_range and found[0] != found[1]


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
