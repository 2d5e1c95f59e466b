"""Runs a framework's own tests on its own allocator and on the pool, and lists those that only the
pool fails: `suites.py numba`, or `suites.py cupy FOLDER` with CuPy's unpacked source package.

This file is the pytest plug-in for those runs too.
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
outcomes: dict[str, str] = {}


def pytest_configure() -> None:
    """numba-cuda 0.30 compiles nothing without this alias, which NumPy 2.5 dropped."""
    vars(numpy).setdefault("row_stack", lambda arrays: numpy.vstack(arrays))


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
    return dict(json.loads((folder / f"{on}.json").read_text()))


def main(framework: str, source: str = ".") -> int:
    if framework == "numba":
        tests = ["--import-mode=importlib", "--pyargs", "numba.cuda.tests.cudadrv"]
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
