"""The MiSP descriptors for transmitted light."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage

import gpuinvariants as gi
from tests.compare import compute_relative_error, find_nearest_rows

MISP_KINDS = ["misp", "misp-thesis"]
THESIS_STRUCTURE_COUNT = 87_296
THESIS_SHAPE_COUNT = 8


def describe_grain(volume, kind="misp"):
    return gi.describe(volume, gi.locate(volume, "transmitted"), kind)[0]


def rotate_about_z(volume, degrees):
    return replace(volume, data=ndimage.rotate(volume.data.astype("f4"), degrees, (2, 3), order=3, mode="nearest"))


def read_random_crops(directory, count, rng):
    paths = rng.choice(sorted(directory.glob("*/*")), count, replace=False)
    return [gi.read(path, pixels=True, backend="cpu") for path in paths]


def compute_self_match_rate(queries, references):
    return np.mean(find_nearest_rows(np.array(queries), np.array(references)) == np.arange(len(references)))


def paste_on_new_background(image, particle, rng):
    """Cut the grain out and paste it, off centre, into a larger crop of another colour."""
    _, height, width = image.shape
    angles = np.arange(64) * np.pi / 32
    xy_directions = np.c_[np.cos(angles), np.sin(angles)]
    polygon = particle.centres[0, :0:-1] + 1.1 * particle.border[0, :, None] * xy_directions
    padding = ((0, 0), (0, 0), (height // 2, height // 4), (width // 5, width // 2))
    mask = cv2.fillPoly(np.zeros((height, width), "f4"), [np.rint(polygon).astype("i4")], 1)
    mask = ndimage.gaussian_filter(np.pad(mask, padding[2:]), 0.02 * particle.radius[0])
    background = np.reshape([205, 200, 185], (3, 1, 1, 1)) + rng.normal(0, 2, mask.shape)
    return replace(image, data=mask * np.pad(image.data, padding, "edge") + (1 - mask) * background)


@pytest.fixture(scope="module")
def grain():
    return gi.simulate_grain("Corylus", 1)


def test_thesis_preset_has_its_feature_count_and_unit_sum(grain):
    features = describe_grain(grain, "misp-thesis")
    assert len(features) == THESIS_STRUCTURE_COUNT + THESIS_SHAPE_COUNT
    assert features[:THESIS_STRUCTURE_COUNT].sum() == pytest.approx(1, 1e-4)
    single_layer = replace(grain, data=grain.data[:, 10:11])
    assert len(describe_grain(single_layer, "misp-thesis")) == THESIS_STRUCTURE_COUNT // 11 + THESIS_SHAPE_COUNT


def test_thesis_profile_of_a_cone_is_radial_and_uniform():
    """The gradient points outwards, so all weight is in the last direction bin and Fourier term 0 of each shell."""
    cone = gi.Volume(np.hypot(*(np.indices((161, 161)) - 80.0)), (None, 0.3, 0.3))
    circle = gi.Particles.from_circles(np.array([0, 24, 24]), np.array([18]))
    structure = gi.describe(cone, circle, "misp-thesis")[0, :-THESIS_SHAPE_COUNT].reshape(31, 16, 16)
    np.testing.assert_allclose(structure[:, -1, 0], 1 / 31, rtol=0.01)


@pytest.mark.parametrize("kind", MISP_KINDS)
@pytest.mark.parametrize(
    "transform",
    [lambda array: np.rot90(array, 1, (2, 3)), lambda array: array[..., ::-1], lambda array: array * 0.013],
    ids=["right-angle rotation", "reflection", "gain"],
)
def test_features_are_invariant_to_exact_transforms(transform, kind, grain):
    centre = (np.array(grain.shape) - 1) / 2 * grain.spacing
    circle = gi.Particles.from_circles(centre, np.array([12]))
    actual = gi.describe(replace(grain, data=transform(grain.data)), circle, kind)
    assert compute_relative_error(actual, gi.describe(grain, circle, kind)) < 1e-3


@pytest.mark.parametrize("kind", MISP_KINDS)
def test_backends_agree(kind, grain, cuda):
    rgb_data = np.concatenate([grain.data, grain.data // 2, 255 - grain.data // 3])
    volume = replace(grain, data=rgb_data, rgb=True)
    particle = gi.locate(volume, "transmitted")
    actual = gi.describe(volume.to(cuda), particle.map(cuda.transfer_array), kind)
    assert compute_relative_error(actual, gi.describe(volume, particle, kind)) < 1e-4


@pytest.mark.parametrize("kind", MISP_KINDS)
@pytest.mark.parametrize("dataset_name", ["pollen13k", "polen23e", "anuka"])
def test_rotated_grain_is_nearest_to_its_original(dataset_name, kind, data_directory):
    rng = np.random.default_rng(0)
    images = read_random_crops(data_directory / "crops" / dataset_name, 80, rng)
    if kind == "misp-thesis":
        # Its shells lie at fixed distances from the border, so a truncated grain needs the same padding in both.
        padding = ((0, 0), (0, 0), (20, 20), (20, 20))
        images = [replace(image, data=np.pad(image.data, padding, "edge")) for image in images]
    original = [describe_grain(image, kind) for image in images]
    rotated = [describe_grain(rotate_about_z(image, rng.uniform(0, 360)), kind) for image in images]
    assert compute_self_match_rate(rotated, original) >= 0.95


def test_features_are_invariant_to_background_and_crop_size(data_directory):
    rng = np.random.default_rng(1)
    original = []
    pasted = []
    for image in read_random_crops(data_directory / "crops/polen23e", 60, rng):
        particle = gi.locate(image)
        original.append(gi.describe(image, particle)[0])
        pasted.append(describe_grain(paste_on_new_background(image, particle, rng)))
    assert compute_self_match_rate(pasted, original) >= 0.9


def test_pixels_beyond_the_isolation_radius_have_no_effect(grain):
    image = replace(grain, data=grain.data[:, 10:11])
    particle = gi.locate(image)
    y, x = np.indices(image.shape[1:]) * 0.3225 - particle.centres[0, 1:, None, None]
    is_outside = np.hypot(y, x) > 1.12 * particle.border.max() + 1
    noise = np.random.default_rng(0).integers(0, 255, y.shape)
    cluttered = replace(image, data=np.where(is_outside, noise, image.data))
    assert compute_relative_error(gi.describe(cluttered, particle), gi.describe(image, particle)) < 1e-6


@pytest.mark.parametrize("kind", MISP_KINDS)
@pytest.mark.parametrize("image", [np.zeros((40, 40)), np.full((5, 9, 30), 7), np.eye(2), np.ones((1, 1))])
def test_images_without_a_grain_have_finite_features(image, kind):
    assert np.isfinite(describe_grain(gi.Volume(image, in_pixels=True), kind)).all()
