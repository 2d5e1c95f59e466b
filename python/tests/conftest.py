"""Runs each test in a process of its own: options, libraries and allocators are set once in one.

The tests need the package installed. Those marked `gpu(FRAMEWORK...)` skip without a GPU, and the
others run on the host backend.
"""

import functools
import importlib.util
import os
import subprocess
import sys

import pytest

INSIDE = "PYTEST_GPUCTX_INSIDE"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu(*frameworks): needs a GPU and these modules")


def environment(backend):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GPUCTX_")}
    return {**clean, "GPUCTX_BACKEND": backend, INSIDE: "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@functools.cache
def why_no_gpu():
    command = [sys.executable, "-c", "import gpuctx; gpuctx.device_count()"]
    probe = subprocess.run(
        command, env=environment("cuda"), capture_output=True, check=False, text=True
    )
    return probe.stderr.splitlines()[-1] if probe.returncode else None


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("gpu")
    if marker is None or INSIDE in os.environ:
        return
    for framework in marker.args:
        if not all(map(importlib.util.find_spec, (framework.split(".")[0], framework))):
            pytest.skip(f"{framework} is not installed")
    if reason := why_no_gpu():
        pytest.skip(f"no GPU: {reason}")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if INSIDE in os.environ:
        return None
    test = f"{pyfuncitem.path}::{pyfuncitem.name}"
    child = subprocess.run(
        [sys.executable, "-m", "pytest", "-qrs", "--tb=short", "-p", "no:cacheprovider", test],
        env=environment("cuda" if pyfuncitem.get_closest_marker("gpu") else "host"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        check=False,
    )
    if child.returncode:
        pytest.fail(f"status {child.returncode}\n{child.stdout}", pytrace=False)
    for line in child.stdout.splitlines():
        if line.startswith("SKIPPED"):
            pytest.skip(line.split(": ", 1)[-1])
    return True
