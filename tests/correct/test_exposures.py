"""Camera calibration and the merging of exposures."""

import numpy as np
import pytest

import gpuinvariants as gi
from tests.compare import compute_relative_error
from tests.correct import faults


def test_calibration_recovers_gain_and_offset(backend):
    rng = np.random.default_rng(0)
    photons = np.linspace(0, 9000, 800 * 800).reshape(800, 800)
    repeats = [gi.Volume(np.minimum(rng.poisson(photons) / 2.5 + 100, 3000)).to(backend) for _ in range(6)]
    camera = gi.Camera.calibrated(repeats)
    assert camera.gain == pytest.approx(2.5, 0.02)
    assert camera.offset == pytest.approx(100, abs=3)


@pytest.mark.parametrize("bleaching", ["uniform", "nonuniform"])
def test_merging_recovers_saturated_values(bleaching, backend):
    offset = 20
    photons = faults.simulate_fluorescence()
    unbleached_fraction = 0.8 if bleaching == "uniform" else np.linspace(0.55, 0.95, 200)
    factors = (0.3 * unbleached_fraction, 1, 0.1 * unbleached_fraction**2)
    exposures = [exposure.to(backend) for exposure in faults.simulate_exposures(photons, factors, offset)]
    merged = gi.merge_exposures(exposures, bleaching=bleaching, offset=0 if bleaching == "uniform" else offset)

    expected = photons + offset
    is_saturated = photons > 1100
    relative_errors = gi.to_host(merged.grey)[0][is_saturated] / expected[is_saturated] - 1
    assert abs(relative_errors.mean()) < 0.015
    assert compute_relative_error(merged.grey, expected) < 0.07
    assert compute_relative_error(exposures[1].grey, expected) > 0.3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bleaching": "Uniform"}, r"bleaching \(--bleaching\) must be one of .*, not 'Uniform'"),
        ({"saturation": 0}, r"saturation must be above offset \(0.0\), not 0"),
    ],
)
def test_merging_rejects_invalid_parameters(keywords, message, small_stack):
    with pytest.raises(gi.InputError, match=message):
        gi.merge_exposures([small_stack, small_stack], **keywords)
