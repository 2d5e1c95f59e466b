"""PyTorch on a GPU."""

import ctypes
import gc
import sys
import threading
import time
from pathlib import Path

import gpuctx
import pytest
from torch_support import A_WHILE, MIB, capture, on_pool

pytestmark = pytest.mark.gpu("torch")
all_routes = pytest.mark.parametrize("route", ["global", "hooks", "mem_pool"])
global_routes = pytest.mark.parametrize("route", ["global", "hooks"])


def test_a_transformer_has_the_same_losses():
    sys.path.append(str(Path(__file__).parents[1] / "benchmark"))
    from worker import Worker

    workers = [Worker("torch", allocator) for allocator in ("own", "pool", "mem_pool")]
    own, *ours = [worker.call("train", "tiny", 20) for worker in workers]
    assert ours == [own, own]
    assert len(own) == 20 and own[-1] < own[0]
    for worker in workers:
        assert worker.call("peak") > 10 * MIB
        worker.close()


@all_routes
def test_out_of_memory_is_an_exception(route):
    gpuctx.set_option("device_limit", "256M")
    with on_pool(route) as torch:
        kept = torch.ones(128 * MIB, dtype=torch.uint8, device="cuda")
        assert gpuctx.stats().live_bytes >= 128 * MIB
        for nbytes in (200 * MIB, 1 << 45):
            with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
                torch.empty(nbytes, dtype=torch.uint8, device="cuda")
        assert kept[:1000].sum().item() == 1000
        assert torch.empty(0, device="cuda").sum().item() == 0


def test_out_of_memory_in_the_backward_pass():
    gpuctx.set_option("device_limit", "256M")
    with on_pool("global") as torch:
        weights = torch.ones(40 * MIB, device="cuda", requires_grad=True)
        with pytest.raises(torch.OutOfMemoryError):
            weights.sum().backward()


@all_routes
@pytest.mark.parametrize("recorded", [True, False])
def test_record_stream_holds_reuse_back(route, recorded):
    """The run without record_stream shows that the race is there to be lost."""
    with on_pool(route) as torch:
        side = torch.cuda.Stream()
        copy = torch.zeros(4 * MIB, device="cuda")
        for cycles in (1, A_WHILE):  # a kernel's first launch waits for the device
            source = torch.full((4 * MIB,), 1.0, device="cuda")
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(cycles)
                copy.copy_(source)
            if recorded:
                source.record_stream(side)
            del source
            others = [torch.full((4 * MIB,), 2.0, device="cuda") for _ in range(3)]
            torch.cuda.synchronize()
            del others
        assert (copy == 1).all().item() == recorded


def test_a_free_under_a_green_context_waits_for_its_default_stream():
    green_contexts = pytest.importorskip("torch.cuda.green_contexts")
    with on_pool("global") as torch:
        side = torch.cuda.Stream()
        green = green_contexts.GreenContext.create(num_sms=16, device_id=0)
        green.set_context()
        for cycles in (1, 5 * A_WHILE):
            late = torch.empty(32 * MIB, device="cuda")
            torch.cuda._sleep(cycles)
            late.fill_(7)
            del late
            with torch.cuda.stream(side):
                zeroed = [torch.zeros(32 * MIB, device="cuda") for _ in range(3)]
            torch.cuda.current_stream().synchronize()
            side.synchronize()
            assert [each.max().item() for each in zeroed] == [0, 0, 0]
            del zeroed
        green.pop_context()


@global_routes
def test_a_graph_keeps_its_memory(route):
    with on_pool(route) as torch:
        x = torch.ones(4 * MIB, device="cuda")
        graph, y = capture(torch, lambda: ((x + 1) * 3 - 2) * 2)
        torch.cuda.empty_cache()
        with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
            others = [torch.full_like(x, 7) for _ in range(8)]
        torch.cuda.synchronize()
        x.fill_(2)
        graph.replay()
        assert (y == 14).all()
        del y
        with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
            others += [torch.full_like(x, 7) for _ in range(8)]
        torch.cuda.synchronize()
        graph.replay()
        assert all((other == 7).all() for other in others)


@global_routes
def test_one_graph_does_not_reuse_the_memory_of_another(route):
    with on_pool(route) as torch:
        x = torch.ones(4 * MIB, device="cuda")
        first, old = capture(torch, lambda: x + 1)
        second = torch.cuda.CUDAGraph()
        with torch.cuda.graph(second):
            del old
            new = x + 5
        second.replay()
        first.replay()
        assert (new == 6).all()
        del first, second, new
        deadline = time.monotonic() + 5
        while gpuctx.stats().live_bytes >= 32 * MIB and time.monotonic() < deadline:
            torch.cuda.synchronize()
        assert gpuctx.stats().live_bytes < 32 * MIB


@global_routes
def test_graphed_callables_give_the_same_gradients(route):
    with on_pool(route) as torch:
        model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(3))).cuda()
        x = torch.randn(64, 256, device="cuda")
        model(2 * x).square().sum().backward()
        expected = [weights.grad.clone() for weights in model.parameters()]
        graphed = torch.cuda.make_graphed_callables(model, (x.clone(),))
        for _ in range(3):
            model.zero_grad()
            graphed(2 * x).square().sum().backward()
        torch.testing.assert_close([weights.grad for weights in model.parameters()], expected)


@pytest.mark.parametrize("installed", [False, True])
def test_a_graph_in_a_mem_pool(installed):
    import torch
    from gpuctx import torch as adapter

    if installed:
        adapter.install()
    x = torch.ones(4 * MIB, device="cuda")
    pool = adapter.mem_pool()
    graph, y = capture(torch, lambda: (x + 1) * 3, pool=pool.id)
    assert gpuctx.stats().live_bytes >= 32 * MIB
    x.fill_(2)
    graph.replay()
    assert (y == 9).all()
    del graph, y, pool
    gc.collect()
    torch.cuda.empty_cache()
    assert gpuctx.stats().live_bytes == (x.nbytes if installed else 0)


@global_routes
def test_empty_cache_waits_for_queued_work(route):
    with on_pool(route) as torch:
        for cycles in (1, A_WHILE):
            x = torch.empty(64 * MIB, device="cuda")
            torch.cuda._sleep(cycles)
            del x
            torch.cuda.empty_cache()
            assert gpuctx.stats().held_bytes == 0


@global_routes
def test_alignment_and_empty_tensors(route):
    with on_pool(route) as torch:
        tensors = [
            torch.empty(count, dtype=torch.uint8, device="cuda") for count in range(0, 9000, 77)
        ]
        assert {tensor.data_ptr() % 512 for tensor in tensors} == {0}
        assert tensors[0].data_ptr() == 0


def test_what_the_hooks_refuse_is_named():
    from gpuctx import torch as adapter

    with on_pool("hooks") as torch:
        adapter.install()  # warns no more
        x = torch.ones(8, device="cuda")
        with pytest.raises(gpuctx.Error, match="native allocator"):
            adapter.mem_pool()
        with pytest.raises(RuntimeError, match="device_limit"):
            torch.cuda.set_per_process_memory_fraction(0.5)
        with pytest.raises(gpuctx.Error, match="gpuctx .* C\\+\\+ allocator"):
            x.untyped_storage()._share_cuda_()


@pytest.mark.parametrize("recorded", [False, True])
def test_tensors_outlive_external_streams(recorded):
    gpuctx.set_option("device_limit", "256M")
    with on_pool("global") as torch:
        runtime = torch.cuda.cudart()
        results = torch.zeros(20, device="cuda")
        for index in range(len(results)):
            handles = [ctypes.c_void_p() for _ in range(2)]
            for handle in handles:
                assert runtime.cudaStreamCreate(ctypes.addressof(handle)) == 0
            maker, reader = (torch.cuda.ExternalStream(handle.value) for handle in handles)
            with torch.cuda.stream(maker):
                x = torch.full((16 * MIB,), float(index), device="cuda")
            reader.wait_stream(maker)
            with torch.cuda.stream(reader if recorded else maker):
                x.record_stream(torch.cuda.current_stream())
                torch.cuda._sleep(A_WHILE // 20)
                results[index] = x[-1]
            assert runtime.cudaStreamDestroy(maker.cuda_stream) == 0
            del x
            assert runtime.cudaStreamDestroy(reader.cuda_stream) == 0
        assert results.tolist() == list(range(len(results)))
        torch.cuda.empty_cache()
        assert gpuctx.stats().held_bytes <= 2 * MIB


def test_a_late_install_is_refused():
    import torch
    from gpuctx import torch as adapter

    torch.ones(1, device="cuda")
    with pytest.raises(gpuctx.Error, match="before its first use"):
        adapter.install()


@all_routes
def test_tensors_outlive_the_thread_whose_stream_made_them(route):
    from gpuctx import torch as adapter

    gpuctx.set_option("stream_cache", 0)
    with on_pool(route) as torch:
        made = []

        def work():
            stream = adapter.current_stream()
            with torch.cuda.stream(stream):
                tensor = torch.arange(1000, device="cuda") * 2
            gpuctx.sync()
            made.append((tensor, stream.query(), stream.cuda_stream, gpuctx.current_stream()))

        for _ in range(4):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        assert len(made) == 4
        for tensor, idle, handle, ours in made:
            assert (tensor.sum().item(), idle, handle) == (999_000, True, ours.handle)
        made.clear()
        torch.cuda.synchronize()
