from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The directory of labeled videos and photographs, which may not be redistributed."""
    if not SHARED.is_dir():
        pytest.skip("needs the development data in ../shared")
    return SHARED


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
