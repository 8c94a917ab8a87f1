"""`make test` runs these tests in the emulator, and `make test-cuda` on a GPU."""

import pytest
from devices import EMULATOR, Emulator, Gpu

from halfulp import _native


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run on a GPU, not in the emulator")


@pytest.fixture(autouse=True, scope="session")
def _built_with_cuda(pytestconfig):
    if all(device != "cuda" for _, device, _ in _native.supported_ops()):
        (pytest.fail if pytestconfig.getoption("gpu") else pytest.skip)("built without CUDA")


@pytest.fixture
def device(pytestconfig):
    return Gpu() if pytestconfig.getoption("gpu") else Emulator()


@pytest.fixture
def emulator(pytestconfig):
    if pytestconfig.getoption("gpu"):
        pytest.skip(f"only for {EMULATOR.name}")
    return Emulator()


@pytest.fixture
def _gpu(pytestconfig):
    if not pytestconfig.getoption("gpu"):
        pytest.skip("needs a GPU: make test-cuda")
