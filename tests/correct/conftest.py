import pytest

import gpuinvariants as gi


@pytest.fixture(scope="session")
def clean_stack():
    volume, _ = gi.simulate_stack(8, grains=8, dust_particles=0, shape=(20, 520, 600))
    return volume
