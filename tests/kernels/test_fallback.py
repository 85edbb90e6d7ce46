"""The NumPy references, against SciPy and the mathematics."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpuinvariants import cpu_fallback as ops
from tests.compare import compute_relative_error
from tests.kernels import cases


@given(st.integers(1, 20), st.integers(1, 20))
def test_binning_is_exact_for_the_brightest_values(bin_height, bin_width):
    for dtype in (np.uint8, np.uint16):
        stack = np.full((1, 41, 43), np.iinfo(dtype).max, dtype)
        assert (
            compute_relative_error(
                ops.bin_layers(stack, 0, 1, (bin_height, bin_width)),
                np.full((1, 41 // bin_height, 43 // bin_width), bin_height * bin_width * float(stack.max())),
            )
            < 1e-6
        )


def test_patches_interpolate_as_scipy_does():
    stack = cases.make_random(1, 30, 40)
    patch = ops.cut_patches(stack, (1, 9, 7), np.float32([[0, 3.3 * 9, 35.6 * 7]]), np.float32([6.3]), 15)[0]
    coordinates = (np.indices((15, 15)) - 7) * np.reshape([0.7, 0.9], (2, 1, 1)) + np.reshape([3.3, 35.6], (2, 1, 1))
    assert compute_relative_error(patch, ndimage.map_coordinates(stack[0], coordinates, order=1, mode="nearest")) < 1e-5


def test_derivatives_of_a_paraboloid():
    y, x = np.indices((41, 41), np.float32) - 20
    components = np.array(ops.sample_structure((y * y + x * x)[None], np.full((1, 1, 7), 9, np.float32), 3))[:, 0, 0]
    # The gradient points outwards, and both curvatures are 2, so the ridge has no direction.
    np.testing.assert_allclose(
        np.delete(components, 5, axis=0).T, [[18, 0, 4, 1, 0, np.arctan(4 / 3) * 2 / np.pi, 0.75, 0.75]] * 7, atol=1e-3
    )


def test_derivatives_of_a_parabolic_cylinder():
    y, _ = np.indices((41, 41), np.float32) - 20
    components = np.array(ops.sample_structure((y * y)[None], np.full((1, 1, 8), 9, np.float32), 3))[:, 0, 0]
    # The second ray runs at 45° to the axis, and the isophotes are straight.
    np.testing.assert_allclose(
        components[:, 1],
        [18 * 0.5**0.5, 0.25, 8**0.5, 0.75, 2, 0.5, *np.arctan([4 / 3, 0, 2**0.5]) * (2, 1, 1) / np.pi + (0, 0.5, 0.5)],
        atol=1e-3,
    )


def test_fourier_magnitudes_match_the_fft():
    rings = cases.make_random(3, 4, 50)
    assert (
        compute_relative_error(ops.compute_fourier_magnitudes(rings, 9), abs(np.fft.rfft(rings))[..., :9] / 50) < 1e-5
    )


def test_the_profile_keeps_weight_and_mean_direction():
    direction = cases.make_random(2, 6, 5)
    weight = cases.make_random(2, 6, 5, 1)[..., 0]
    profile = ops.project_profile(direction, weight, np.ones((1, 6), np.float32), 7)[:, 0]
    assert compute_relative_error(profile.sum(axis=1), weight.sum(axis=1)) < 1e-5
    assert compute_relative_error(np.linspace(0, 1, 7) @ profile, (weight * direction).sum(axis=1)) < 1e-5


def test_the_path_is_the_best_of_all_closed_paths():
    scores = cases.make_random(1, 4, 8, high=0.5)
    scores[0, [1, 1, 2, 3, 3, 2, 0, 0], range(8)] += 0.6
    paths = np.array(list(itertools.product(range(4), repeat=8)))
    moves = paths - np.roll(paths, 1, axis=1)
    totals = np.where(abs(moves) <= 2, scores[0, paths, range(8)] - 0.1 * moves**2, -np.inf).sum(axis=1)
    samples = np.indices(scores.shape, np.float32)[1]
    for signed_scores, both_polarities in ((scores, False), (scores, True), (-scores, True)):
        assert (
            ops.find_closed_paths(signed_scores, samples, 0.1, both_polarities)[0].tolist()
            == paths[totals.argmax()].tolist()
        )


def test_two_equal_neighbours_make_one_peak():
    votes = np.zeros((2, 36), np.int32)
    votes[0, [14, 15]] = 9
    assert ops.find_peaks(votes, np.int32([[0, 6, 6]]), np.float32([[3, 1, 1, 1, 1]]), 1, 4)[1] == 1


def test_only_a_small_weak_peak_inside_a_circle_is_discarded():
    # The rows are support, layer, y, x and radius.
    circle = [2, 0, 50, 50, 20]
    others = [[1.1, 0, 50, 60, 5], [0.9, 0, 50, 60, 15], [0.9, 0, 65, 65, 5], [0.9, 3, 64, 36, 5]]
    assert (ops.discard_enclosed_peaks(np.float32([circle, *others]), 0.5, 0.7) > 0).tolist() == [1, 1, 1, 1, 0]


@given(st.integers(2, 7), st.data())
def test_histogram_matches_the_profile_and_keeps_empty_bins_at_zero(bin_count, data):
    lower_bin = data.draw(st.integers(0, bin_count - 2))
    direction = (lower_bin + cases.make_random(2, 6, 50, low=0.1, high=0.9)) / np.float32(bin_count - 1)
    arguments = (direction, cases.make_random(2, 6, 50, 1)[..., 0], cases.make_random(3, 6), bin_count)
    histograms = ops.compute_shell_histograms(*arguments)
    np.testing.assert_allclose(histograms**2, ops.project_profile(*arguments).mean(axis=3), atol=1e-5)
    assert not np.delete(histograms, [lower_bin, lower_bin + 1], axis=2).any()


@given(st.integers(3, 13))
def test_the_path_follows_a_ridge_for_any_ray_count(ray_count):
    ridge = 2 + np.arange(ray_count) % 3
    samples = np.indices((2, 7, ray_count), np.float32)[1]
    assert (ops.find_closed_paths(np.float32(samples == ridge), samples, 0.01, False) == ridge).all()
