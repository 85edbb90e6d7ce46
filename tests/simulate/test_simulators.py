import numpy as np
import pytest

import gpuinvariants as gi

GRAIN_SIMULATORS = [gi.simulate_grain, gi.simulate_confocal_grain]


@pytest.mark.parametrize("simulate", GRAIN_SIMULATORS)
def test_seed_determines_the_pixels(simulate):
    reference = simulate("Urtica", seed=1).data
    np.testing.assert_array_equal(simulate("Urtica", seed=1).data, reference)
    assert not np.array_equal(simulate("Urtica", seed=2).data, reference)


@pytest.mark.parametrize("simulate", GRAIN_SIMULATORS)
def test_unknown_taxon_is_an_error(simulate):
    with pytest.raises(gi.InputError, match=r"taxon must be one of .*'Betula'.*, not 'betula'"):
        simulate("betula")


@pytest.mark.parametrize("simulate", [gi.simulate_stack, gi.simulate_volume])
@pytest.mark.parametrize("parameter", ["grains", "dust_particles"])
def test_negative_particle_count_is_an_error(simulate, parameter):
    with pytest.raises(gi.InputError, match=f"{parameter} must be 0 or more, not -1"):
        simulate(**{parameter: -1})
