"""Runs a framework's own tests on its own allocator and on the pool, and lists those that only the
pool fails: `suites.py numba`, or `suites.py cupy|torch FOLDER` with the unpacked source package.

This file is the pytest plug-in for those runs too. It leaves out the tests that reset the device,
take much managed memory or need two GPUs.

On the pool, Numba skips five tests of its own allocator. Three of PyTorch 2.6's, run on 2.11, fail
because they expect its own allocator's layout:
- test_record_stream: that a later tensor gets the very address of an earlier one.
- test_graph_memory_stats_and_use_result_after_destroy_graph: a count of segments. Here each tensor
  is one.
- test_max_split_expandable: that the memory which empty_cache() left has no room for 40 MiB. It
  passes alone.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import pytest

# They reset the device, or take half of it as managed memory.
LEFT_OUT = ["test_reset_device.py", "test_managed_alloc.py"]
TORCH_FILES = ["cuda", "cuda_multigpu", "cuda_sanitizer", "cuda_trace", "multiprocessing"]
# Those about memory. The others test arithmetic, or run in a process that has not installed the pool.
# Of 2.6's, the last two rely on calls that later versions dropped, and one then spoils the process.
TORCH_TESTS = (
    "(mem or alloc or cach or oom or graph or stream or pool or BlockState or Trace or sanitizer"
    " or (multiprocessing and cuda)) and not (Optims or Autocast or test_graph_error"
    " or no_triton or mempool_with_allocator or allocate_in_thread)"
)
outcomes: dict[str, str] = {}


def pytest_configure() -> None:
    # numba-cuda 0.30 compiles nothing without this alias, which NumPy 2.5 dropped.
    vars(numpy).setdefault("row_stack", lambda arrays: numpy.vstack(arrays))
    if os.environ["SUITE_ON"] == "torch":
        importlib.import_module("gpuctx.torch").install()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Installs before each test, since some put CuPy's own pool back."""
    if item.path.name in LEFT_OUT:
        pytest.skip("left out")
    if os.environ["SUITE_ON"] == "cupy":
        importlib.import_module("gpuctx.cupy").install()


@pytest.fixture
def initialize_from_pytest_config() -> None:
    """Numba's tests ask for it, but its package leaves it out."""


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if outcomes.get(report.nodeid) != "failed" and (report.when == "call" or not report.passed):
        outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish() -> None:
    Path(os.environ["SUITE_OUTCOMES"]).write_text(json.dumps(outcomes))


def run(tests: list[str], folder: Path, on: str) -> dict[str, str]:
    environment = {**os.environ, "SUITE_ON": on, "SUITE_OUTCOMES": str(folder / f"{on}.json")}
    environment["CUPY_TEST_GPU_LIMIT"] = "1"
    if on == "numba":
        environment["NUMBA_CUDA_MEMORY_MANAGER"] = "gpuctx.numba"
    command = [sys.executable, __file__, "--pytest", "-q", "--tb=short", *tests]
    with (folder / f"{on}.log").open("w") as log:
        subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log, check=False)
    if not (folder / f"{on}.json").exists():
        sys.exit(f"the tests did not finish; see {log.name}")
    return dict(json.loads((folder / f"{on}.json").read_text()))


def main(framework: str, source: str = ".") -> int:
    if framework == "numba":
        tests = ["--import-mode=importlib", "--pyargs", "numba.cuda.tests.cudadrv"]
    elif framework == "torch":
        files = [str(Path(source, f"test/test_{name}.py").resolve()) for name in TORCH_FILES]
        tests = ["--noconftest", "-k", TORCH_TESTS, *files]
    else:
        tests = [str(Path(source, "tests/cupy_tests/cuda_tests").resolve())]
    folder = Path(tempfile.mkdtemp(prefix=f"gpuctx-{framework}-"))
    own, ours = (run(tests, folder, on) for on in ("own", framework))
    passing = [test for test in own if own[test] == "passed"]
    lost = {test: ours.get(test, "not run") for test in passing if ours.get(test) != "passed"}
    for test, outcome in lost.items():
        print(outcome, test)
    print(f"{len(passing) - len(lost)} of the {len(passing)} that pass on its own allocator pass")
    print(f"on the pool. The logs are in {folder}.")
    return not passing or any(outcome != "skipped" for outcome in lost.values())


if __name__ == "__main__":
    if sys.argv[1] == "--pytest":
        sys.exit(pytest.main(sys.argv[2:], plugins=[sys.modules[__name__]]))
    sys.exit(main(*sys.argv[1:]))
