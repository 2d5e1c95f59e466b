"""Compares each framework on the pool with its own allocator. Needs an otherwise idle GPU of 64 GiB.

Prints the JSON lines of bench/harness, and fails if the losses differ.

The allocators take turns. One op is a training step of transformer.py, or a call with the free of
its array. The control rows compare PyTorch's own allocator with itself, and so show the noise: a
timed row moves by a few percent from run to run, which is more than most margins. transfers.py has
the rows of copies.
"""

import contextlib
import importlib.metadata

import transfers
from rows import fact, row, take_turns
from worker import Worker

MIB = 1 << 20
STEPS = 20
CALL_ROUNDS = 300
# Each route's title and its peer.
ROUTES = {"pool": ("global allocator", "own"), "mem_pool": ("MemPool", "own_one_thread")}
# The title, the steps in a timed sample, the samples, and the target for the step time.
MODELS = {
    "gpt2": ("GPT-2 small, 8 x 1,024 tokens", 3, 80, 1.02),
    "tiny": ("a tiny transformer, bound by the host", 5, 20, 0.0),
}
CALL_TARGET = 1.05
# The title, the worker's method, its streams, and the calls in a timed sample.
CUPY_CALLS = [
    ("cupy.empty, 4 KiB", "empty_nanoseconds", "default", 1000),
    ("cupy.empty, 4 KiB, on a Stream", "empty_nanoseconds", "own", 1000),
    # This lies at its target. Each array takes over the block of the one before; a dropped array
    # that the next request does not fit costs an event more.
    ("cupy.empty, 4 KiB, on an external stream", "empty_nanoseconds", "external", 1000),
    ("CuPy's a + a, 8 threads, the default stream", "add_nanoseconds", "default", 100),
    ("CuPy's a + a, 8 threads, a Stream each", "add_nanoseconds", "own", 100),
]


def compare_losses(workers: dict[str, Worker], model: str) -> None:
    for worker in workers.values():
        worker.send("train", model, STEPS)
    losses = {allocator: worker.receive() for allocator, worker in workers.items()}
    if any(found != losses["own"] for found in losses.values()):
        raise SystemExit(f"the losses of {model} differ: {losses}")
    fact(f"losses, {MODELS[model][0]}", f"bit-identical on both routes for {STEPS} steps")


def compare_steps(workers: dict[str, Worker], model: str) -> None:
    title, steps, rounds, target = MODELS[model]
    times = take_turns(
        workers, lambda name: workers[name].call("step_milliseconds", model, steps), rounds
    )
    for name, (route, peer) in ROUTES.items():
        row(f"PyTorch step, {title}; {route}", "ms", times[name], times[peer], target)
    control = f"PyTorch step, {title}; control"
    row(control, "ms", times["own_again"], times["own"], name="its own, in another process")


def compare_torch_calls(workers: dict[str, Worker]) -> None:
    times = take_turns(
        ("own", "pool"), lambda name: workers[name].call("empty_nanoseconds", 1000), CALL_ROUNDS
    )
    row("torch.empty, 4 KiB", "ns", times["pool"], times["own"], CALL_TARGET)
    ours, own = (workers[name].call("graphs_bytes", 16) / MIB for name in ("pool", "own"))
    row("16 PyTorch graphs that share a pool", "MiB", [ours], [own], 1.1)


def compare_cupy_calls(worker: Worker, title: str, method: str, streams: str, count: int) -> None:
    times = take_turns(
        ("own", "pool"), lambda name: worker.call(method, name, streams, count), CALL_ROUNDS
    )
    row(title, "ns", times["pool"], times["own"], CALL_TARGET)


def compare_peaks(title: str, ours: Worker, own: Worker) -> None:
    row(title, "MiB", [ours.call("peak") / MIB], [own.call("peak") / MIB])


def main() -> None:
    with contextlib.ExitStack() as stack:

        def start(framework: str, *allocators: str) -> dict[str, Worker]:
            workers = {allocator: Worker(framework, allocator) for allocator in allocators}
            for worker in workers.values():
                stack.callback(worker.close)
            return workers

        torch = start("torch", "own", "own_again", "own_one_thread", *ROUTES)
        arrays = {name: start(name.lower(), "own", "pool") for name in ("CuPy", "Numba")}
        cupy = start("cupy", "both")
        for workers in (torch, cupy, *arrays.values()):
            for worker in workers.values():
                worker.call("ready")
        fact("card", torch["own"].call("card"))
        packages = importlib.metadata.packages_distributions()
        used = [packages[name][0] for name in ("torch", "cupy", "numba_cuda") if name in packages]
        fact("frameworks", ", ".join(f"{name} {importlib.metadata.version(name)}" for name in used))

        compare_losses(torch, "gpt2")
        for worker in torch.values():
            worker.call("pin")
        compare_steps(torch, "gpt2")
        # Under a MemPool, PyTorch's own caching decides the peak on both sides, so that row is no
        # gain of ours.
        for name, (route, peer) in ROUTES.items():
            title = f"PyTorch peak held, {MODELS['gpt2'][0]}; {route}"
            compare_peaks(title, torch[name], torch[peer])
        compare_losses(torch, "tiny")
        compare_steps(torch, "tiny")
        compare_torch_calls(torch)
        for cupy_call in CUPY_CALLS:
            compare_cupy_calls(cupy["both"], *cupy_call)
        # Each peak is of one random sequence, and another can move it by a tenth.
        for name, workers in arrays.items():
            title = f"{name} peak held, 32 live arrays of 4 KiB to 256 MiB"
            compare_peaks(title, workers["pool"], workers["own"])
    transfers.main()


if __name__ == "__main__":
    main()
