"""The rows of frameworks.py for copies, pinned memory and shared tensors. By itself it prints only
those, and takes other sizes for the copies: `transfers.py [BYTES...]`.

A copy is `gpuctx.copy` of pageable bytes, until they have arrived, and its peer is the framework's
own call. It includes making the new array, unless the row says that the array exists or is copied
in place. Both sides use the framework's own allocator. The other rows compare our pools with the
framework's.
"""

import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import gpuctx
import numpy
from rows import row, take_turns
from worker import nanoseconds_each

MIB = 1 << 20
SIZES = (8, 64 << 10, MIB, 16 * MIB, 256 * MIB)
SIZES_IN_PLACE = (8, 16 * MIB)
SETS, TENSORS = 8, 200

Work = Callable[[], object]


def compare(title: str, peer: str, nbytes: int, ours: Work, theirs: Work, target: float) -> None:
    sides, count = {"ours": ours, "theirs": theirs}, max(1, min(100, 8 * MIB // nbytes))
    rounds = 7 if nbytes > 16 * MIB else 31
    times = take_turns(sides, lambda side: nanoseconds_each(sides[side], count), rounds)
    unit, scale = next(each for each in (("MiB", 20), ("KiB", 10), ("B", 0)) if nbytes >> each[1])
    title = f"{title}, {nbytes >> scale} {unit}"
    row(title, "ns", times["ours"], times["theirs"], target, peer=peer, goal="faster")


def copies_to_new_arrays(host: Any) -> Iterator[tuple[str, str, Work, Work]]:
    import cupy
    import torch

    copy, size, card = gpuctx.copy, host.size, torch.device("cuda")
    wait, array = cupy.cuda.Stream.null.synchronize, cupy.asarray(host)
    on_cpu = torch.from_numpy(host)
    tensor = on_cpu.cuda()
    yield (
        "To a new CuPy array",
        "cupy.asarray",
        lambda: copy(cupy.empty(size, "uint8"), host),
        lambda: (cupy.asarray(host), wait()),
    )
    yield "From CuPy", ".get()", lambda: copy(numpy.empty(size, "uint8"), array), array.get
    # A tiny copy stays below its target. The copy itself costs what `copy_` does. But `torch.empty`
    # takes 2.5 us from Python, and describing the two arrays about 2 more, while `.cuda()` does all
    # that in C++.
    yield (
        "To a new tensor",
        ".cuda()",
        lambda: copy(torch.empty(size, dtype=torch.uint8, device=card), host),
        on_cpu.cuda,
    )
    if size == SIZES[0]:
        yield (
            "To a new tensor, where the peer starts from NumPy too",
            "from_numpy().cuda()",
            lambda: copy(torch.empty(size, dtype=torch.uint8, device=card), host),
            lambda: torch.from_numpy(host).cuda(),
        )
        yield "To a tensor that exists", ".cuda()", lambda: copy(tensor, host), on_cpu.cuda
    yield "From PyTorch", ".cpu()", lambda: copy(numpy.empty(size, "uint8"), tensor), tensor.cpu


def copies_in_place(host: Any) -> Iterator[tuple[str, str, Work, Work]]:
    import cupy
    import torch
    from numba import cuda

    wait, on_cpu = cupy.cuda.Stream.null.synchronize, torch.from_numpy(host)
    array, tensor, numbas = cupy.asarray(host), on_cpu.cuda(), cuda.to_device(host)
    peers: list[tuple[str, Any, str, Work, str, Work]] = [
        (
            "CuPy",
            array,
            ".set",
            lambda: (array.set(host), wait()),
            ".get(out=)",
            lambda: array.get(out=host),
        ),
        (
            "PyTorch",
            tensor,
            ".copy_",
            lambda: tensor.copy_(on_cpu),
            ".copy_",
            lambda: on_cpu.copy_(tensor),
        ),
        (
            "Numba",
            numbas,
            ".copy_to_device",
            lambda: (numbas.copy_to_device(host), wait()),
            ".copy_to_host",
            lambda: numbas.copy_to_host(host),
        ),
    ]
    for name, theirs, up, upload, down, download in peers:
        yield f"To {name}, in place", up, functools.partial(gpuctx.copy, theirs, host), upload
        yield f"From {name}, in place", down, functools.partial(gpuctx.copy, host, theirs), download


def compare_copies(sizes: Sequence[int], sizes_in_place: Sequence[int]) -> None:
    def noise(nbytes: int) -> Any:
        return numpy.random.default_rng(0).integers(0, 256, nbytes, "uint8")

    for nbytes in sizes:
        for title, peer, ours, theirs in copies_to_new_arrays(noise(nbytes)):
            compare(title, peer, nbytes, ours, theirs, 2 if nbytes >= 16 * MIB else 0.9)
    for nbytes in sizes_in_place:
        for title, peer, ours, theirs in copies_in_place(noise(nbytes)):
            compare(title, peer, nbytes, ours, theirs, 0)


def compare_pinned() -> None:
    import cupy
    from gpuctx import cupy as adapter

    own = cupy.get_default_pinned_memory_pool()
    adapter.install()
    pools = {"own": own, "pool": cupy.get_default_pinned_memory_pool()}

    def sample(name: str, host: Any) -> float:
        cupy.cuda.set_pinned_memory_allocator(pools[name].malloc)
        return nanoseconds_each(lambda: cupy.asarray(host, blocking=True), 20)

    # A block of ours costs about 1 us more than CuPy's own, for two calls through ctypes.
    for title, nbytes in (("4 KiB", 4096), ("4 MiB", 4 * MIB)):
        times = take_turns(pools, functools.partial(sample, host=numpy.ones(nbytes, "uint8")), 31)
        row(f"cupy.asarray on our pinned pool, {title}", "ns", times["pool"], times["own"])


def open_tensors(line: Connection) -> None:
    import torch

    torch.zeros(1, device="cuda")
    line.send("ready")
    kept: list[Any] = []
    times = []
    for _ in range(SETS):
        message, start = line.recv_bytes(), time.perf_counter()
        tensors = ForkingPickler.loads(message)
        times.append((time.perf_counter() - start) * 1e3)
        assert [tensor[-1].item() for tensor in tensors] == list(range(TENSORS))
        kept = kept or tensors
        del tensors
        line.send(None)
    del kept
    line.send(times)


def share_tensors(on_pool: bool, results: Connection) -> None:
    """The first set stays open, and the small tensors of the later ones lie between its own. The
    sender runs Python code throughout."""
    import torch
    import torch.multiprocessing
    from gpuctx import torch as adapter

    if on_pool:
        adapter.install()
    spawn = multiprocessing.get_context("spawn")
    mine, theirs = spawn.Pipe()
    (receiver := spawn.Process(target=open_tensors, args=(theirs,))).start()

    def make(index: int, nbytes: int) -> Any:
        return torch.full((nbytes // 4,), index, dtype=torch.int32, device="cuda")

    sets = [
        [make(index, 512 if turn else 4096 << index % 11) for turn in range(SETS)]
        for index in range(TENSORS)
    ]
    mine.recv()
    for turn in range(SETS):
        tensors = [each[turn] for each in sets]
        torch.cuda.synchronize()
        mine.send(tensors)
        while not mine.poll():
            sum(range(100_000))
        mine.recv()
    results.send(mine.recv())
    receiver.join()


def compare_sharing() -> None:
    spawn, times = multiprocessing.get_context("spawn"), {}
    for on_pool in (False, True):
        results, line = spawn.Pipe()
        (sender := spawn.Process(target=share_tensors, args=(on_pool, line))).start()
        line.close()
        times[on_pool] = results.recv()
        sender.join()
    title = f"Opening {TENSORS} shared tensors"
    # The first time, we map each of the tensors' pieces, where PyTorch opens a few large segments.
    row(f"{title} of 4 KiB to 4 MiB, the first time", "ms", times[True][:1], times[False][:1])
    row(f"{title} in memory that is open", "ms", times[True][1:], times[False][1:], 3)


def main(sizes: Sequence[int] = ()) -> None:
    compare_copies(sizes or SIZES, sizes or SIZES_IN_PLACE)
    compare_pinned()
    compare_sharing()


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]])
