"""Properties that the descriptors of both modes share."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial.transform import Rotation

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import compute_relative_error, find_nearest_rows

HAAR_KINDS = ["two-point", "three-point", "co-occurrence"]
CONFOCAL_KINDS = ["misp", "misp-thesis", "two-point-thesis", *HAAR_KINDS]
KINDS_AND_MODES = [(kind, "confocal") for kind in CONFOCAL_KINDS] + [(kind, "transmitted") for kind in HAAR_KINDS]


def simulate_grain(mode, taxon="Corylus"):
    if mode == "transmitted":
        stack = gi.simulate_grain(taxon, 1)
        return replace(stack, data=stack.data[:, 10:11])
    grey = gi.simulate_confocal_grain(taxon, 1).grey[:, ::2, ::2]
    return gi.Volume(grey, (0.8, 0.8, 0.8))


def describe_central_sphere(volume, kind, mode):
    centre = (np.array(volume.shape) - 1) / 2 * volume.spacing
    return gi.describe(volume, gi.Particles.from_circles(centre, np.array([12]), mode), kind)


def describe_located_particle(volume, kind, mode):
    return gi.describe(volume, gi.locate(volume, mode), kind)


def rotate_randomly(grey, seed, order=1):
    matrix = Rotation.random(rng=seed).as_matrix()
    centre = (np.array(grey.shape) - 1) / 2
    offset = centre - matrix @ centre
    return ndimage.affine_transform(grey, matrix, offset, order=order, mode="constant", cval=grey.min())


@pytest.mark.parametrize(("kind", "mode"), KINDS_AND_MODES)
def test_features_are_invariant_to_right_angle_rotation_and_gain(kind, mode):
    volume = simulate_grain(mode)
    expected = describe_central_sphere(volume, kind, mode)
    for axes in [(2, 3), (1, 3)] if mode == "confocal" else [(2, 3)]:
        transformed = replace(volume, data=np.rot90(volume.data, 1, axes) * 0.37)
        assert compute_relative_error(describe_central_sphere(transformed, kind, mode), expected) < 1e-3


@pytest.mark.parametrize(("kind", "mode"), KINDS_AND_MODES)
def test_arbitrary_rotation_changes_features_less_than_another_taxon(kind, mode):
    volume = simulate_grain(mode)
    volume = replace(volume, data=ndimage.gaussian_filter(volume.grey.astype("f4"), 0.7))
    if mode == "confocal":
        rotated_grey = rotate_randomly(volume.grey, seed=3, order=3)
    else:
        rotated_grey = ndimage.rotate(volume.grey, 33, (1, 2), mode="nearest")

    original = describe_located_particle(volume, kind, mode)
    rotated = describe_located_particle(replace(volume, data=rotated_grey), kind, mode)
    other_taxon = describe_located_particle(simulate_grain(mode, "Apiaceae"), kind, mode)
    rotation_error = compute_relative_error(rotated, original)
    assert rotation_error < 0.15
    assert compute_relative_error(other_taxon, original) > 2 * rotation_error


@pytest.mark.parametrize(("kind", "mode"), KINDS_AND_MODES)
def test_backends_agree(kind, mode, cuda):
    volume = simulate_grain(mode)
    particle = gi.locate(volume, mode)
    actual = gi.describe(volume.to(cuda), particle.map(cuda.transfer_array), kind)
    assert compute_relative_error(actual, gi.describe(volume, particle, kind)) < 1e-4


@pytest.mark.parametrize(("kind", "mode"), KINDS_AND_MODES)
@pytest.mark.parametrize("grey_value", [0, 9])
def test_uniform_crop_has_finite_features(grey_value, kind, mode):
    volume = gi.Volume(np.full((5, 9, 12), grey_value), in_pixels=True)
    assert np.isfinite(describe_located_particle(volume, kind, mode)).all()


@pytest.mark.parametrize(("kind", "feature_count"), [("misp-thesis", 896), ("two-point-thesis", 14)])
def test_presets_have_the_feature_counts_of_the_thesis(kind, feature_count):
    assert describe_central_sphere(simulate_grain("confocal"), kind, "confocal").shape == (1, feature_count)


def test_rotated_red_cells_are_matched_and_classified(data_directory, tmp_path):
    original_paths = sorted((data_directory / "volumes/red-cells").glob("*/*"))
    rotated_paths = [tmp_path / path.parent.name / path.name for path in original_paths]
    for seed, (original_path, rotated_path) in enumerate(zip(original_paths, rotated_paths, strict=True)):
        rotated_path.parent.mkdir(exist_ok=True)
        write_tiff(rotated_path, gi.Volume(rotate_randomly(tifffile.imread(original_path), seed)))

    original, _, _ = gi.describe_files(original_paths, mode="confocal")
    rotated, _, _ = gi.describe_files(rotated_paths, mode="confocal")
    self_match_rate = np.mean(find_nearest_rows(rotated, original) == np.arange(len(original_paths)))
    accuracy = gi.cross_validate(tmp_path, mode="confocal")["accuracy"]
    print(f"self-match rate {self_match_rate:.3f}, five-fold accuracy {accuracy:.3f}")
    assert min(self_match_rate, accuracy) >= 0.95
