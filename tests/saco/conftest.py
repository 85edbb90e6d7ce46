import pytest

import gpuinvariants as gi
from gpuinvariants.saco.network import load_network


@pytest.fixture(scope="session")
def resnet18_weights():
    """The path of ResNet-18's weights file."""
    pytest.importorskip("timm")
    try:
        return load_network("resnet18.a1_in1k", ("layer2",), 64, None).weights_file
    except gi.InputError:
        pytest.skip("the model hub cannot be reached")
