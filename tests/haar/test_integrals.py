from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import gpuinvariants as gi
from gpuinvariants import haar
from tests.compare import compute_relative_error
from tests.haar.volumes import make_blob_volume, make_noise_volume

ROOT = haar.power(0.5)
TRIANGLE = [(0, 0, 0), (0, 0, 3), (1.5, 2, 1)]
SPATIAL_INVARIANTS = {
    "spectrum": lambda volume, **options: haar.two_point(volume, [0, 2, 5], (None, ROOT), **options),
    "convolution": lambda volume, **options: haar.two_point(
        volume, [0, 2, 5], (None, ROOT), method="convolution", **options
    ),
    "scales": lambda volume, **options: haar.two_point(volume, [2, 5], ROOT, scales=[0, 1.5, 3], **options),
    "thesis": lambda volume, **options: haar.thesis_invariants(volume, **options) ** 0.1,
    "three-point": lambda volume, **options: haar.three_point(volume, [(2, 3), (3, 3)], [0.5, 2], bands=3, **options),
    "co-occurrence": lambda volume, **options: haar.co_occurrence(volume, [2, 4], [0, 0.8, 2.5], **options)[:, 1:, 1:],
}
PLANAR_INVARIANTS = {
    "planar spectrum": lambda volume, **options: haar.two_point(volume, [1, 4], planar=True, **options),
    "planar convolution": lambda volume, **options: haar.two_point(
        volume, [1, 4], planar=True, method="convolution", **options
    ),
    "n-point": lambda volume, **options: haar.n_point(
        volume, [[*TRIANGLE, (0, -2, 0)], [*TRIANGLE, (0, 0, -2)]], terms=4, **options
    ),
}
INVARIANTS = SPATIAL_INVARIANTS | PLANAR_INVARIANTS
SEEDS = st.integers(0, 10**6)


@pytest.mark.parametrize("name", INVARIANTS)
@given(seed=SEEDS, axes=st.sampled_from([(1, 2), (1, 3), (2, 3)]), turn_count=st.integers(1, 3))
def test_invariant_under_quarter_turns(name, seed, axes, turn_count):
    volume = make_noise_volume(seed)
    rotated = replace(volume, data=np.rot90(volume.data, turn_count, (2, 3) if name in PLANAR_INVARIANTS else axes))
    assert compute_relative_error(INVARIANTS[name](rotated), INVARIANTS[name](volume)) < 2e-5


@pytest.mark.parametrize("name", INVARIANTS)
@pytest.mark.parametrize("seed", range(3))
def test_invariant_under_rigid_motion_and_discriminates_objects(name, seed):
    rng = np.random.default_rng(seed)
    rotation = (
        Rotation.from_rotvec([rng.uniform(0, 7), 0, 0]) if name in PLANAR_INVARIANTS else Rotation.random(rng=rng)
    )
    original = INVARIANTS[name](make_blob_volume(seed))
    motion_error = compute_relative_error(
        INVARIANTS[name](make_blob_volume(seed, rotation, rng.uniform(-1, 1, 3))), original
    )
    assert motion_error < (2e-2 if name == "co-occurrence" else 2e-3)
    assert compute_relative_error(INVARIANTS[name](make_blob_volume(seed + 10)), original) > 5 * motion_error + 5e-3


@pytest.mark.parametrize("name", ["spectrum", "three-point"])
def test_anisotropic_voxels_match_cubic_voxels(name):
    rotation = Rotation.random(rng=1)
    anisotropic = make_blob_volume(0, rotation, shape=(20, 50, 40), voxel_size=(1.3, 0.55, 0.7))
    assert (
        compute_relative_error(INVARIANTS[name](anisotropic, blur=1), INVARIANTS[name](make_blob_volume(0), blur=1))
        < 2e-3
    )


def test_planar_invariant_changes_under_tilt_and_reflection():
    points = [(0, 0, 0), (0, 0, 14), (0, 4, 4)]
    impulses = np.zeros((15, 15, 15))
    impulses[tuple(np.transpose(points))] = 1
    original, tilted, reflected = (
        haar.n_point(gi.Volume(data, (1, 1, 1)), points, terms=40)
        for data in (impulses, impulses.T, impulses[..., ::-1])
    )
    assert max(tilted, reflected) < 0.01 * original


def test_two_point_of_gaussian_matches_closed_form():
    distances = np.array([0, 3, 7])
    variance = 2.0**2 + 0.7**2  # the object's plus a kernel point's
    volume = gi.Volume(np.exp(-((np.indices((25, 25, 25)) - 12.0) ** 2).sum(axis=0) / 8), (1, 1, 1))
    expected = (8 * np.pi) ** 3 / (4 * np.pi * variance) ** 1.5 * np.exp(-(distances**2) / (4 * variance))
    for method in ("spectrum", "convolution"):
        np.testing.assert_allclose(haar.two_point(volume, distances, method=method), expected, rtol=1e-3)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("method", ["spectrum", "convolution"])
def test_two_point_matches_the_direct_integral_across_channels(method, planar):
    volume = make_blob_volume(1, channel_count=2, shape=(14, 15, 16))
    functions = (haar.Sensor(ROOT, 0), haar.Sensor(channel=1))
    point = (0, 0, 4) if planar else (4, 0, 0)
    rotations = None if planar else haar.all_rotations(194, 1)
    expected = haar.direct(volume, [(0, 0, 0), point], functions, planar=planar, rotations=rotations)
    assert haar.two_point(volume, 4, functions, method=method, planar=planar)[0] == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("voxelwise", [False, True])
def test_three_point_matches_the_direct_integral(voxelwise):
    volume = make_blob_volume(2, shape=(14, 15, 16))
    angle = 1.1
    functions = (None, ROOT, haar.power(2))
    points = [(0, 0, 0), (2, 0, 0), (3 * np.cos(angle), 3 * np.sin(angle), 0)]
    expected = haar.direct(volume, points, functions, voxelwise=voxelwise)
    actual = haar.three_point(volume, (2, 3), angle, functions, bands=7, voxelwise=voxelwise)[0, 0]
    assert compute_relative_error(actual, expected) < 1e-3


@pytest.mark.parametrize("shape", [(14, 15, 16), (1, 21, 22)], ids=["stack", "image"])
def test_n_point_matches_the_direct_integral(shape):
    volume = make_blob_volume(3, shape=shape)
    points = np.array([(0, 1, 0), *TRIANGLE[1:], (-1, -2, 0)]) * [shape[0] > 1, 1, 1]
    expected = haar.direct(volume, points, ROOT, planar=True)
    assert haar.n_point(volume, points, ROOT, terms=8)[0] == pytest.approx(expected, 1e-3)


def test_partial_and_weighted_integrals_match_the_direct_integral():
    volume = make_blob_volume(4, shape=(14, 15, 16))
    weights = np.random.default_rng(0).random((14, 15, 16))
    rotations = haar.planar_rotations(32, within=0.1 * np.pi)
    expected = haar.direct(volume, TRIANGLE, planar=True, rotations=rotations, weights=weights)
    actual = haar.n_point(
        volume, TRIANGLE, terms=10, turn_weight=lambda angle: abs(angle) < 0.1 * np.pi, weights=weights
    )
    assert actual[0] == pytest.approx(expected, 1e-3)
    assert actual[0] != pytest.approx(haar.n_point(volume, TRIANGLE, terms=10, weights=weights)[0], 0.02)


def test_co_occurrence_gives_the_invariant_of_any_two_point_kernel():
    volume = make_blob_volume(5, shape=(14, 15, 16))
    levels = np.linspace(0, 4, 40)
    (distribution,) = haar.co_occurrence(volume, 3, levels)
    expected = haar.direct(volume, [(0, 0, 0), (3, 0, 0)], rotations=haar.all_rotations(194, 1))
    assert levels @ distribution @ levels == pytest.approx(expected, 1e-3)
    expected_cell = haar.two_point(volume, 3, [haar.level(levels[index], levels[1]) for index in (3, 8)])
    assert distribution[8, 3] == pytest.approx(expected_cell[0], 1e-4)


def test_selected_kernels_separate_held_out_objects():
    """Both classes consist of the same two cubes, which are adjacent in one class and separate in the other."""
    rng = np.random.default_rng(0)
    labels = np.array(["adjacent", "separate"] * 16)

    def simulate_distribution(label):
        first_grey, second_grey = rng.normal([1, 2], 0.2)
        second_start = 4 if label == "adjacent" else 9
        data = np.zeros((8, 8, 20))
        data[2:6, 2:6, :4] = first_grey
        data[2:6, 2:6, second_start : second_start + 4] = second_grey
        return haar.co_occurrence(gi.Volume(data + 0.1 * rng.random(data.shape), (1, 1, 1)), [0, 4], [0, 1, 2])

    distributions = np.array([simulate_distribution(label) for label in labels])
    kernels = haar.select_kernels(distributions[:16], labels[:16], count=2)
    lower_class, upper_class = sorted(kernels.invariants(distributions[16:])[:, 0].reshape(8, 2).T, key=np.mean)
    assert lower_class.max() < upper_class.min()
    assert kernels.ratio[0] > kernels.ratio[1]


@pytest.mark.parametrize("name", INVARIANTS)
def test_tiled_result_matches_untiled_on_either_backend(name, backend):
    volume = make_blob_volume(6, shape=(17, 18, 19))
    expected = INVARIANTS[name](volume)
    assert compute_relative_error(INVARIANTS[name](volume, backend=backend.name, tile_voxels=2500), expected) < 1e-4
    actual = INVARIANTS[name](volume.to(backend))
    assert isinstance(actual, backend.xp.ndarray)
    assert compute_relative_error(actual, expected) < 1e-4


def test_tiled_voxelwise_result_matches_untiled(backend):
    volume = make_noise_volume(0, (13, 20, 21))
    for compute_maps in (
        lambda **options: haar.three_point(volume, (2, 4), bands=2, voxelwise=True, **options),
        lambda **options: haar.voxel_features(volume, 3, **options),
    ):
        assert compute_relative_error(compute_maps(backend=backend.name, tile_voxels=1500), compute_maps()) < 1e-4


@pytest.mark.parametrize("name", INVARIANTS)
@pytest.mark.parametrize("grey", [0, 7, -3])
def test_constant_volumes_have_finite_invariants(name, grey):
    assert np.isfinite(INVARIANTS[name](gi.Volume(np.full((2, 5, 3), grey), (1, 1, 1)))).all()


def test_distance_beyond_the_volume_gives_zero():
    for method in ("spectrum", "convolution"):
        near, far = haar.two_point(make_noise_volume(0), [2, 1e6], method=method)
        assert near > 0
        assert far == 0
    assert not haar.three_point(make_noise_volume(0), (2, 1e6)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        pytest.param(lambda volume: haar.two_point(volume, -1), "lengths", id="negative"),
        pytest.param(lambda volume: haar.two_point(volume, 1, lambda grey: np.sqrt(grey - 0.5)), "NaN", id="nan"),
        pytest.param(
            lambda volume: haar.three_point(volume, (1, 2), 0, lambda grey: np.log(grey - 0.5)), "NaN", id="nan maps"
        ),
        pytest.param(lambda volume: haar.two_point(volume, 1, weights=np.ones((2, 2, 2))), "shape", id="weights"),
        pytest.param(lambda volume: haar.two_point(volume, 1, haar.Sensor(channel=2)), "no channel 2", id="channel"),
        pytest.param(lambda volume: haar.two_point(gi.Volume(volume.data), 1), "voxel size", id="uncalibrated"),
        pytest.param(lambda volume: haar.two_point(replace(volume, data=volume.data[:, :1]), 1), "planar", id="image"),
        pytest.param(lambda volume: haar.two_point(volume, 1, method="fft"), "method must .*'fft'", id="method"),
        pytest.param(lambda volume: haar.two_point(volume, 1, tile_voxels=0), "tile_voxels must .* 0", id="tile size"),
        pytest.param(lambda volume: haar.two_point(volume, 1, backend="gpu"), "backend .*'gpu'", id="backend"),
        pytest.param(
            lambda volume: haar.two_point(volume, 1, scales=[2], voxelwise=True), "scales", id="voxelwise scales"
        ),
        pytest.param(lambda volume: haar.thesis_invariants(volume, unit=-1), "unit must .* -1", id="unit"),
    ],
)
def test_invalid_input_raises_error_that_names_it(call, message):
    with pytest.raises(gi.InputError, match=message):
        call(make_noise_volume(0))


@pytest.mark.parametrize("name", INVARIANTS)
def test_unknown_keyword_is_a_type_error(name):
    with pytest.raises(TypeError, match="banana"):
        INVARIANTS[name](make_noise_volume(0), banana=1)


@pytest.mark.parametrize("name", ["thesis", "co-occurrence"])
def test_inapplicable_weights_are_not_ignored(name):
    volume = make_noise_volume(0)
    with pytest.raises(TypeError, match="weights"):
        INVARIANTS[name](volume, weights=np.ones(volume.shape))
