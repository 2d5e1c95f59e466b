"""What the PyTorch tests share."""

import contextlib
import tempfile
import warnings

import pytest

MIB = 1 << 20
A_WHILE = 200_000_000  # clock cycles


@contextlib.contextmanager
def on_pool(route="global"):
    """The route "hooks" is the global allocator on a machine with no C++ compiler."""
    import torch
    from gpuctx import torch as adapter

    if route == "mem_pool":
        pool = adapter.mem_pool()
        with torch.cuda.use_mem_pool(pool):
            yield torch
        return
    if route == "hooks":
        with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as cache:
            patch.setenv("CXX", "no-such-compiler")
            patch.setenv("XDG_CACHE_HOME", cache)
            with pytest.warns(RuntimeWarning, match="no-such-compiler.* will not work") as warned:
                adapter.install()
        assert len(warned) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        adapter.install()
    yield torch


def capture(torch, function, **options):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        output = function()
    return graph, output
