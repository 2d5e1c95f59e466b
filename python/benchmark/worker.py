"""One framework on one allocator, which takes a process: `worker.py FRAMEWORK ALLOCATOR`.

Each line of input is a JSON list of a method and its arguments, and gets a line of JSON back.
"""

import contextlib
import importlib
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gpuctx

THREADS = 8


def nanoseconds_each(work: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        work()
    return (time.perf_counter() - start) * 1e9 / count


class Torch:
    """On "own", "pool" (the global allocator), "mem_pool", "own_one_thread" or "own_again"."""

    def __init__(self, allocator: str) -> None:
        import torch
        import transformer
        from gpuctx import torch as adapter

        self.cuda = torch.cuda
        self.allocator = allocator
        self.scope = contextlib.ExitStack()
        transformer.make_repeatable()
        # A MemPool serves one thread, so the backward pass has to run on this one. That is faster
        # by itself, so its peer does the same.
        torch.autograd.set_multithreading_enabled(allocator not in ("mem_pool", "own_one_thread"))
        if allocator == "pool":
            adapter.install()
        elif allocator == "mem_pool":
            self.pool = adapter.mem_pool()
            self.scope.enter_context(torch.cuda.use_mem_pool(self.pool))
        self.trainings: dict[str, transformer.Training] = {}

    def card(self) -> str:
        return str(self.cuda.get_device_name())

    def train(self, shape: str, steps: int) -> list[float]:
        import transformer

        training = self.trainings[shape] = transformer.Training(transformer.SHAPES[shape])
        return [training.step().item() for _ in range(steps)]

    def pin(self) -> None:
        """Workers take turns, so all get the same cores: one for this thread, one for the rest."""
        cores = sorted(os.sched_getaffinity(0))
        for thread in map(int, os.listdir("/proc/self/task")):
            core = cores[-1] if thread == os.getpid() else cores[(len(cores) - 1) // 2]
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, {core})

    def step_milliseconds(self, shape: str, steps: int) -> float:
        self.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            self.trainings[shape].step()
        self.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3 / steps

    def empty_nanoseconds(self, count: int) -> float:
        import torch

        device = torch.device("cuda")
        return nanoseconds_each(lambda: torch.empty(1024, device=device), count)

    def graphs_bytes(self, count: int) -> int:
        """What graphs of falling sizes take from the device when they share a pool. Asks the driver,
        so no other process may allocate meanwhile."""
        import torch

        inputs = [torch.ones(size << 20, device="cuda") for size in range(count, 0, -1)]
        graphs, pool = [], torch.cuda.graph_pool_handle()

        def step(x: torch.Tensor) -> None:
            x.copy_(((x + 1).sin() * x.cos()).tanh())

        step(inputs[0])
        self.cuda.synchronize()
        self.cuda.empty_cache()
        before = self.cuda.mem_get_info()[0]
        for x in inputs:
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[-1], pool=pool):
                step(x)
        return int(before - self.cuda.mem_get_info()[0])

    def peak(self) -> int:
        if self.allocator.startswith("own"):
            return int(self.cuda.max_memory_reserved())
        return gpuctx.stats().held_peak


class Arrays:
    """CuPy or Numba, on "own" or "pool"."""

    def __init__(self, framework: str, allocator: str) -> None:
        self.scope = contextlib.ExitStack()
        if allocator == "pool":
            importlib.import_module(f"gpuctx.{framework}").install()
        self.empty: Callable[[int], object]
        self.driver_free: Callable[[], int]
        if framework == "cupy":
            import cupy

            self.empty = lambda nbytes: cupy.empty(nbytes, "uint8")
            self.driver_free = lambda: int(cupy.cuda.runtime.memGetInfo()[0])
        else:
            from numba import cuda

            cuda.current_context()
            self.empty = lambda nbytes: cuda.device_array(nbytes, "uint8")
            self.driver_free = lambda: int(cuda.cudadrv.driver.driver.cuMemGetInfo()[0])
        self.driver_free()

    def peak(self) -> int:
        """Keeps 32 arrays of 4 KiB to 256 MiB and replaces one at random. Asks the driver, so no
        other process may allocate meanwhile."""
        choose = random.Random(1)
        live: list[object] = [None] * 32
        before = least = self.driver_free()
        for _ in range(400):
            live[choose.randrange(len(live))] = self.empty(int(2 ** choose.uniform(12, 28)))
            least = min(least, self.driver_free())
        return before - least


class CuPy:
    """Both allocators in one process, since CuPy can change between them."""

    def __init__(self) -> None:
        import cupy
        from gpuctx import cupy as adapter

        self.cupy = cupy
        self.scope = contextlib.ExitStack()
        self.allocators = {"own": cupy.get_default_memory_pool().malloc, "pool": adapter.allocator}
        handle = cupy.cuda.runtime.streamCreateWithFlags(cupy.cuda.runtime.streamNonBlocking)
        self.streams = {
            "default": [cupy.cuda.Stream.null] * THREADS,
            "own": [cupy.cuda.Stream(non_blocking=True) for _ in range(THREADS)],
            "external": [cupy.cuda.Stream.from_external(gpuctx.Stream(handle, 0))],
        }
        self.threads = self.scope.enter_context(ThreadPoolExecutor(THREADS))

    def empty_nanoseconds(self, allocator: str, streams: str, count: int) -> float:
        self.cupy.cuda.set_allocator(self.allocators[allocator])
        with self.streams[streams][0]:
            return nanoseconds_each(lambda: self.cupy.empty(1024, "float32"), count)

    def add_nanoseconds(self, allocator: str, streams: str, count: int) -> float:
        self.cupy.cuda.set_allocator(self.allocators[allocator])
        start = threading.Barrier(THREADS)

        def add(stream: Any) -> float:
            with stream:
                a = self.cupy.ones(1024, "float32")
                start.wait()
                each = nanoseconds_each(lambda: a + a, count)
            stream.synchronize()
            return each

        return max(self.threads.map(add, self.streams[streams]))


class Worker:
    """The other end."""

    def __init__(self, framework: str, allocator: str) -> None:
        self.name = f"{framework} on {allocator}"
        self.process = subprocess.Popen(
            [sys.executable, __file__, framework, allocator],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def send(self, *command: str | int) -> None:
        print(json.dumps(command), file=self.process.stdin, flush=True)

    def receive(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"{self.name} ended with status {self.process.wait()}")

    def call(self, *command: str | int) -> Any:
        self.send(*command)
        return self.receive()

    def close(self) -> None:
        self.process.communicate()
        if self.process.returncode:
            raise RuntimeError(f"{self.name} ended with status {self.process.returncode}")


def serve(framework: str, allocator: str) -> None:
    server: Torch | CuPy | Arrays
    if framework == "torch":
        server = Torch(allocator)
    else:
        server = CuPy() if allocator == "both" else Arrays(framework, allocator)
    with server.scope:
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            reply = None if method == "ready" else getattr(server, method)(*arguments)
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
