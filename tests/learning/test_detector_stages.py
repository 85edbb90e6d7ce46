"""The learned detector's parts, against the mathematics."""

import numpy as np
import pytest
from gpuinvariants.cpu_fallback.polar import run_forward_pass
from gpuinvariants.cpu_fallback.proposals import compute_invariants
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants import cpu_fallback as ops
from gpuinvariants.detect.proposer import build_field_layout, build_ring_filters
from gpuinvariants.learning.detector.images import TrainingImage
from gpuinvariants.learning.detector.optimizer import orthogonalize_matrix
from gpuinvariants.learning.detector.refiner import create_parameters, run_backward_pass
from gpuinvariants.learning.detector.sampling import choose_held_out_images, sample_image_indices
from tests.kernels.cases import make_random


def make_parameters():
    parameters = create_parameters(3, np.random.default_rng(0))
    return [*parameters[:-1], make_random(64, low=-1)]


def make_images(class_lists, groups):
    return [
        TrainingImage(circles=np.zeros((len(classes), 4)), classes=np.array(classes, int), group=str(group))
        for classes, group in zip(class_lists, groups, strict=True)
    ]


def test_medians_match_scipy():
    planes = make_random(2, 14, 19)
    expected = ndimage.median_filter(ndimage.median_filter(planes, (1, 1, 11)), (1, 11, 1))
    np.testing.assert_array_equal(ops.filter_medians(planes, 5), expected)


@pytest.mark.parametrize("transform", [np.rot90, np.flipud])
def test_ring_invariants_ignore_a_quarter_turn_and_a_reflection(transform):
    def compute_centre_invariants(image):
        fields = ops.compute_fields(np.ascontiguousarray(image)[None], (0, 0), (1, 1), (9, 9))
        return compute_invariants(fields[0, ..., None], build_ring_filters(), build_field_layout())

    image = make_random(18, 18, 3)
    expected = compute_centre_invariants(image)
    assert np.count_nonzero(expected) == 42
    np.testing.assert_allclose(compute_centre_invariants(transform(image)), expected, atol=1e-5)


def test_polar_outputs_are_invariant_and_the_shift_rotates():
    *layers, shift_weights = make_parameters()
    samples = make_random(2, 48, 48, low=-1)
    outputs, rotated_outputs = (
        ops.integrate_polar_kernel(np.roll(samples, steps, axis=1), np.ones(2, "f4"), layers, shift_weights)
        for steps in (0, 4)
    )
    np.testing.assert_allclose(rotated_outputs[:, :-2], outputs[:, :-2], atol=1e-5)
    expected_shifts = outputs[:, -2:] @ [1j, 1] * np.exp(1j * np.pi / 6)
    np.testing.assert_allclose(rotated_outputs[:, -2:] @ [1j, 1], expected_shifts, atol=1e-5)


def test_backpropagation_matches_finite_differences():
    parameters = [array.astype(float) for array in make_parameters()]
    inputs = (make_random(3, 48, 48, low=-1).astype(float), make_random(3))
    output_weights = make_random(3, 7, low=-1)

    def compute_loss(index, step):
        moved = [array + step if position == index else array for position, array in enumerate(parameters)]
        return (run_forward_pass(*inputs, moved[:-1], moved[-1])[0] * output_weights).sum()

    _, activations = run_forward_pass(*inputs, parameters[:-1], parameters[-1])
    for index, gradient in enumerate(run_backward_pass(parameters, output_weights, activations)):
        step = 1e-7 * make_random(*gradient.shape, low=-1).astype(float)
        difference = (compute_loss(index, step) - compute_loss(index, -step)) / 2
        assert (gradient * step).sum() == pytest.approx(difference, rel=1e-3)


def test_circle_inside_a_black_object_has_finite_features():
    image = np.where(np.hypot(*(np.indices((120, 120)) - 60)) < 42, 0, 200).astype(np.uint8)
    circle = gi.Particles.from_circles(np.array([0, 60, 60]), np.array([40]))
    assert np.isfinite(gi.describe(gi.Volume(image, in_pixels=True), circle)).all()


def test_orthogonalization_equalizes_singular_values():
    matrix = make_random(40, 12, low=-1) * np.geomspace(1, 10, 12, dtype="f4")
    np.testing.assert_allclose(np.linalg.svdvals(orthogonalize_matrix(matrix)), 1, atol=0.35)


def test_sample_of_images_keeps_a_rare_class():
    images = make_images([[1] * 5] * 999 + [[2]], range(1000))
    indices = sample_image_indices(images, 2, 3, np.random.default_rng(0))
    assert 999 in indices
    assert len(indices) <= 4


def test_held_out_images_are_whole_groups_and_spare_a_rare_class():
    groups = np.arange(40) // 4
    images = make_images([[1, 2]] + [[1]] * 39, groups)
    for seed in range(10):
        is_held_out = choose_held_out_images(images, 2, np.random.default_rng(seed))
        assert is_held_out.sum() == 8
        assert len(set(groups[is_held_out])) == 2
        assert not is_held_out[0]
