import pytest

import gpuinvariants as gi


@pytest.fixture(scope="package")
def stack_path(sample):
    return sample / "stack_000.tif"


@pytest.fixture(scope="package")
def stack(stack_path):
    return gi.read(stack_path, backend="cpu")
