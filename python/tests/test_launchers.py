"""Programs of many processes: Dask, torchrun and NCCL."""

import contextlib
import ctypes
import os
import subprocess
import sys
import warnings

import gpuctx
import pytest
from gpuctx import _native, _nccl
from torch_support import MIB, on_pool


def load_nccl(folder, code):
    source = f"int ncclGetVersion(int *code) {{ *code = {code}; return 0; }}"
    command = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libnccl.so.2", "-o", folder / "nccl.so"]
    subprocess.run(command, input=source, text=True, check=True)
    ctypes.CDLL(folder / "nccl.so")


@pytest.mark.parametrize(
    "loaded, built_in, expected",
    [
        (22707, (2, 28), "0"),
        (22803, (2, 27), None),
        (None, (2, 21), "0"),
        (None, (2, 28), None),
        (None, None, None),
    ],
)
def test_only_an_old_nccl_is_kept_from_registering(loaded, built_in, expected, tmp_path):
    os.environ.pop("NCCL_GRAPH_REGISTER", None)
    if loaded:
        load_nccl(tmp_path, loaded)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        _nccl.guard_captures(built_in)
    assert os.environ.get("NCCL_GRAPH_REGISTER") == expected


def test_slabs_need_no_guard_for_nccl():
    gpuctx.set_option("backing", "slabs")
    _nccl.guard_captures((2, 27))
    assert "NCCL_GRAPH_REGISTER" not in os.environ


def test_the_users_own_setting_for_nccl_stands():
    os.environ["NCCL_GRAPH_REGISTER"] = "1"
    with pytest.warns(RuntimeWarning, match="NCCL before 2.28"):
        _nccl.guard_captures((2, 27))
    assert os.environ["NCCL_GRAPH_REGISTER"] == "1"


@pytest.mark.gpu("torch", "cupy")
@pytest.mark.parametrize("route", ["global", "mem_pool", "cupy"])
def test_each_route_guards_an_old_nccl(route, monkeypatch):
    import cupy
    import gpuctx.cupy

    monkeypatch.setattr(_nccl, "_loaded_version", lambda: (2, 27))
    if route == "cupy":
        gpuctx.cupy.install()
        (stream := cupy.cuda.Stream()).begin_capture()
        stream.end_capture()
    with on_pool(route) if route != "cupy" else contextlib.nullcontext():
        assert os.environ["NCCL_GRAPH_REGISTER"] == "0"


RANK = """
import os, torch, gpuctx.torch
gpuctx.torch.install(); torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
torch.distributed.all_reduce(tensor := torch.ones(1 << 20, device="cuda"))
print(tensor.sum().item() * 4 <= gpuctx.stats().live_bytes)
torch.distributed.destroy_process_group()
"""


@pytest.mark.gpu("torch")
def test_the_line_for_torchrun(tmp_path):
    (script := tmp_path / "rank.py").write_text(RANK)
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", script]
    assert subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.endswith(b"True\n")


@contextlib.contextmanager
def cluster_of(workers):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=workers, threads_per_worker=2, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


def allocate_here():
    device = gpuctx.current_stream().device
    _native.allocate(device, MIB)
    with pytest.raises(gpuctx.OutOfMemoryError):
        _native.allocate(device, 64 * MIB)
    return device, os.environ["CUDA_VISIBLE_DEVICES"]


def devices_of(client):
    workers = client.scheduler_info()["workers"]
    tasks = [client.submit(allocate_here, workers=[each], pure=False) for each in workers]
    return sorted(client.gather(tasks))


def test_dasks_workers_take_the_devices_in_turn(monkeypatch):
    from gpuctx.dask import Plugin

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b,GPU-c")
    expected = [(0, "GPU-a"), (1, "GPU-b"), (2, "GPU-c")]
    with cluster_of(2) as client:
        client.register_plugin(Plugin((), host_devices=3, device_limit="64M"))
        assert devices_of(client) == expected[:2]
        client.restart_workers([min(client.scheduler_info()["workers"])])
        client.cluster.scale(4)
        client.wait_for_workers(4)
        assert devices_of(client) == expected[:1] + expected


def test_the_plugin_names_what_is_wrong():
    from gpuctx.dask import Plugin

    with pytest.raises(ValueError, match="not jax"):
        Plugin("jax")
    with cluster_of(1) as client:
        with pytest.raises(gpuctx.Error, match="device_limit"):
            client.register_plugin(Plugin((), device_limit="plenty"))
        client.register_plugin(Plugin((), assign_gpus=False))
        assert client.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == os.getenv(
            "CUDA_VISIBLE_DEVICES"
        )


def look_at(array):
    is_ours = not array.size or _native.hooks().gx_bytes_around(ctypes.c_void_p(array.data.ptr))
    return array.shape, bool((array == 7).all()), bool(is_ours)


@pytest.mark.gpu("cupy", "distributed")
def test_dask_computes_with_cupy_on_the_pool():
    import cupy
    import dask.array
    import numpy
    from gpuctx.dask import Plugin

    host = numpy.random.default_rng(0).random((2048, 2048))
    with cluster_of(2) as client:
        client.register_plugin(Plugin(device_limit="1G"))
        x = dask.array.from_array(host, chunks=512).map_blocks(cupy.asarray).persist()
        found = (x + x.T).sum(axis=0).map_blocks(cupy.asnumpy, dtype="float64").compute()
        numpy.testing.assert_allclose(found, (host + host.T).sum(axis=0))
        assert sum(each.live_bytes for each in client.run(gpuctx.stats, 0).values()) >= host.nbytes
        first, second = client.scheduler_info()["workers"]
        for shape in ((0, 3), (), (3000, 4000)):
            made = client.submit(cupy.full, shape, 7, order="F", workers=[first])
            seen = client.submit(look_at, made, workers=[second]).result()
            assert seen == (shape, True, True)
        assert set(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == {"0"}
        with pytest.raises(MemoryError):
            client.submit(cupy.empty, 2048 * MIB, "uint8").result()
