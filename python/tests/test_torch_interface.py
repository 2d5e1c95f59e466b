"""The parts of PyTorch's allocator interface that only the C++ allocator has."""

import ctypes
import gc
import pickle
import threading

import gpuctx
import pytest
from torch_support import A_WHILE, MIB, capture, on_pool

pytestmark = pytest.mark.gpu("torch")


def empty(torch, nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def assert_snapshot_agrees(torch):
    stats, segments = torch.cuda.memory_stats(), torch.cuda.memory_snapshot()
    for kind in ("small", "large"):
        some = [segment for segment in segments if segment["segment_type"] == kind]
        assert stats[f"segment.{kind}_pool.current"] == len(some)
        for stat, size in (("reserved", "total"), ("allocated",) * 2, ("requested",) * 2):
            assert stats[f"{stat}_bytes.{kind}_pool.current"] == sum(
                s[f"{size}_size"] for s in some
            )


def test_statistics_and_their_resets():
    with on_pool() as torch:
        cuda = torch.cuda
        small, large = empty(torch, 5000), empty(torch, 100 * MIB + 1)
        assert cuda.memory_allocated() == torch.accelerator.memory_allocated() == 100 * MIB + 5632
        assert cuda.memory_reserved() == gpuctx.stats().held_bytes
        assert_snapshot_agrees(torch)
        del large
        cuda.empty_cache()
        assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (5120, 100 * MIB + 5632)
        assert cuda.max_memory_reserved() == gpuctx.stats().held_peak > 100 * MIB
        cuda.reset_peak_memory_stats()
        assert cuda.max_memory_allocated() == 5120
        assert cuda.max_memory_reserved() == gpuctx.stats().held_bytes < 100 * MIB
        assert cuda.memory_stats()["allocation.all.allocated"] == 2
        cuda.reset_accumulated_memory_stats()
        del small
        stats = cuda.memory_stats()
        assert (stats["allocation.all.allocated"], stats["allocation.all.freed"]) == (0, 1)
        assert "Allocated memory" in cuda.memory_summary()


def test_other_users_memory_is_not_reserved_by_pytorch():
    with on_pool() as torch:
        kept = empty(torch, 8 * MIB)
        gpuctx._native.allocate(0, 256 * MIB)
        assert kept.nbytes <= torch.cuda.memory_reserved() < 64 * MIB


def test_statistics_hold_on_many_threads():
    with on_pool() as torch:

        def churn():
            with torch.cuda.stream(torch.cuda.Stream()):
                kept = [empty(torch, 1 + size * 97) for size in range(2000)]
            del kept

        threads = [threading.Thread(target=churn) for _ in range(16)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        stats = torch.cuda.memory_stats()
        assert (stats["allocation.all.freed"], torch.cuda.memory_allocated()) == (32000, 0)
        assert gpuctx.stats().live_bytes == 0


def test_cudnn_benchmark_and_the_profiler():
    with on_pool() as torch:
        torch.backends.cudnn.benchmark = True
        x = torch.ones(2, 8, 16, 16, device="cuda")
        assert torch.conv2d(x, x).tolist() == [[[[2048.0]]] * 2] * 2
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            empty(torch, 100 * MIB)
        usage = [event.device_memory_usage for event in profile.key_averages()]
        assert (max(usage), min(usage)) == (100 * MIB, -100 * MIB)


def test_the_memory_fraction_bounds_pytorch_alone():
    with on_pool() as torch:
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(0.05)
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.05)
        refusals = []
        torch._C._cuda_attach_out_of_memory_observer(lambda *figures: refusals.append(figures))
        kept = empty(torch, total * 3 // 100)
        message = "CUDA out of memory.*GPU 0 has a total capacity.*fraction"
        with pytest.raises(torch.OutOfMemoryError, match=message):
            empty(torch, total * 3 // 100)
        assert len(refusals) == torch.cuda.memory_stats()["num_ooms"] == 1
        assert gpuctx._native.allocate(0, total // 10)
        del kept
        torch.cuda.set_per_process_memory_fraction(1.0)
        assert empty(torch, total // 10).nbytes == total // 10


def test_the_fraction_covers_private_pools_which_may_lend():
    with on_pool() as torch:
        part = torch.cuda.mem_get_info()[1] * 2 // 100
        torch.cuda.set_per_process_memory_fraction(0.05)
        kept = empty(torch, part)
        with torch.cuda.use_mem_pool(lender := torch.cuda.MemPool(use_on_oom=True)):
            address = empty(torch, part).data_ptr()
        assert empty(torch, part).data_ptr() == address and lender.use_count() == 1
        refused = pytest.raises(torch.OutOfMemoryError, match="fraction")
        with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
            with refused:
                empty(torch, part)
            assert empty(torch, MIB).nbytes == MIB
        with torch.cuda.use_mem_pool(lender):
            assert empty(torch, part).data_ptr() == address
        assert torch.cuda.memory_allocated() // MIB == kept.nbytes // MIB


def test_the_viewer_opens_a_snapshot(tmp_path):
    from torch.cuda import _memory_viz as viewer

    with on_pool() as torch:
        older = empty(torch, 3 * MIB)
        torch.cuda.memory._record_memory_history(stacks="python")
        x = torch.ones(311 * 411, device="cuda")
        graph, _ = capture(torch, lambda: x + 1)
        del older
        empty(torch, 7 * MIB)
        assert_snapshot_agrees(torch)
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    (ours,) = (block for block in blocks if block["address"] == x.data_ptr())
    assert ours["requested_size"] == x.nbytes
    assert __file__ in (frame["filename"] for frame in ours["frames"])
    assert graph.pool() in (segment["segment_pool_id"] for segment in snapshot["segments"])
    trace = snapshot["device_traces"][0]
    assert [event["action"] for event in trace if event["size"] == 7 * MIB] == [
        *("segment_alloc", "alloc", "free_requested", "free_completed", "segment_free")
    ]
    assert 0 < trace[-1]["time_us"] - trace[0]["time_us"] < 60e6
    assert "7.0MiB" in viewer.trace(snapshot) and "total_allocated" in viewer.segsum(snapshot)
    assert "<html>" in viewer.trace_plot(snapshot)


def test_graphs_share_a_pool_and_count_in_the_statistics():
    with on_pool() as torch:
        x, pool = torch.ones(16 * MIB, device="cuda"), torch.cuda.graph_pool_handle()
        graphs = [
            capture(torch, lambda: x.copy_((x * 0 + 1) * 2 + x), pool=pool)[0] for _ in range(16)
        ]
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() <= 4 * x.nbytes
        assert torch.cuda.max_memory_allocated() // MIB == 3 * x.nbytes // MIB
        x.zero_()
        for graph in graphs:
            graph.replay()
        assert (x == 32).all()
        del graph, graphs
        gc.collect()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < 2 * x.nbytes


def test_the_pool_and_graphs_make_room_for_each_other():
    with on_pool() as torch:
        most = torch.cuda.mem_get_info()[0] * 7 // 10
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        empty(torch, most)
        with torch.cuda.stream(side):
            graph.capture_begin()  # which, unlike torch.cuda.graph, empties no cache
            empty(torch, most)[:8].zero_()
            graph.capture_end()
        assert gpuctx.stats().held_bytes < most
        del graph
        assert empty(torch, most).nbytes == most


def test_a_mem_pool_gets_the_memory_of_parked_tensors():
    with on_pool() as torch:
        most, handle = torch.cuda.mem_get_info()[0] * 7 // 10, ctypes.c_void_p()
        assert torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle)) == 0
        with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
            empty(torch, most)
        with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
            assert empty(torch, most).nbytes == most


def test_record_stream_holds_a_private_pool_back():
    with on_pool() as torch, torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        side, x = torch.cuda.Stream(), empty(torch, 16 * MIB)
        address = x.data_ptr()
        with torch.cuda.stream(side):
            torch.cuda._sleep(A_WHILE)
        x.record_stream(side)
        del x
        assert empty(torch, 16 * MIB).data_ptr() != address


def test_reduce_overhead_gives_the_same_gradients():
    with on_pool() as torch:
        from torch._inductor.cudagraph_trees import get_manager

        def function(x, weights):
            y = (x * weights).sin()
            torch._dynamo.graph_break()
            return (y * 2 if y.sum() > 0 else y - 1).square().sum()

        compiled = torch.compile(function, mode="reduce-overhead")
        weights = torch.ones(4096, device="cuda", requires_grad=True)
        for step in range(12):  # the branches make the tree go back to a checkpoint
            torch.compiler.cudagraph_mark_step_begin()
            x = torch.full_like(weights, (-1) ** (step // 2) * (1 + step / 16))
            found, expected = (
                torch.autograd.grad(each(x, weights), weights)[0].clone()
                for each in (compiled, function)
            )
            torch.testing.assert_close(found, expected)
        assert get_manager(0).new_graph_id().id > 2


def test_raw_allocations_and_switching_caching_off():
    with on_pool() as torch:
        address = torch.cuda.caching_allocator_alloc(MIB, stream=torch.cuda.current_stream())
        assert torch.cuda.memory_allocated() == gpuctx.stats().live_bytes == MIB
        torch.cuda.caching_allocator_delete(address)
        with pytest.raises(RuntimeError, match="invalid device pointer"):
            torch.cuda.caching_allocator_delete(address)
        with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
            private = [empty(torch, 4096) for _ in range(2)]
        torch.cuda.memory.caching_allocator_enable(False)
        private.clear()
        assert pool.snapshot()[0]["allocated_size"] == 0
        uncached = torch.ones(MIB, device="cuda")
        assert gpuctx.stats().live_bytes == 0 and uncached.sum() == MIB
