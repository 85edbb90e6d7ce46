"""The Haar library and the spherical harmonics."""

import numpy as np
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

import gpuinvariants as gi
from benchmarks.cases.case import Arguments, Case, compare_with_peer, describe_size, is_near
from benchmarks.references import Peer, make_fft_baseline, make_fill_baseline, make_scan_baseline

TRIANGLE = [(0, 0, 0), (0, 0, 4), (0, 6, 0)]
VOXEL_RADIUS = 6


def make_invariant_case(function, *arguments, select=lambda result: result, **keywords):
    """Return `make_case` for an invariant, which is checked against that of the volume after a quarter turn."""

    def make_case(inputs):
        volume = inputs.volume
        turned = gi.Volume(np.rot90(volume.grey, axes=(1, 2)).copy(), volume.voxel_size)
        matches_turned = is_near(select(function(turned, *arguments, **keywords)), 5e-3)
        return Case(
            Arguments(volume, *arguments, **keywords),
            lambda result: matches_turned(select(result)),
            make_fft_baseline(volume.grey),
        )

    return make_case


def make_rescaling_case(inputs):
    grey = inputs.volume.grey

    def smooth_and_sample():
        return ndimage.gaussian_filter(np.pad(grey, 5), 1.4, mode="constant")[::2, ::2, ::2]

    def preserves_the_integral(coarse):
        return abs(8 * coarse.sum() / grey.sum() - 1) < 0.01

    peer = Peer("SciPy `gaussian_filter`", smooth_and_sample)
    return Case(Arguments(inputs.volume, sigma=1.4), preserves_the_integral, peer)


def label_voxels(inputs):
    """Return a volume of nuclei, every voxel's class, and the classes of 600 of them."""
    labels, _, volume = inputs.nuclei
    classes = 1 + (labels > 0)
    return volume, classes, classes * (inputs.rng.random(classes.shape) < 600 / classes.size)


def make_voxel_training_case(inputs):
    volume, classes, sparse_labels = label_voxels(inputs)
    corner = gi.Volume(volume.grey[:16, :32, :32], volume.voxel_size)
    return Case(
        Arguments(volume, sparse_labels, VOXEL_RADIUS),
        lambda model: np.mean(model.segment(corner) == classes[:16, :32, :32]) > 0.9,
        make_fft_baseline(volume.grey.astype(np.float32)),
    )


def make_voxel_segmentation_case(inputs):
    volume, classes, sparse_labels = label_voxels(inputs)
    return Case(
        Arguments(gi.haar.train_voxels(volume, sparse_labels, VOXEL_RADIUS), volume),
        lambda actual: np.mean(actual == classes) > 0.9,
        make_fft_baseline(volume.grey.astype(np.float32)),
        describe_size(volume),
    )


def make_kernel_selection_case(inputs):
    distributions = inputs.rng.random(inputs.choose((40, 3, 3, 3), (2000, 8, 8, 8)))
    is_first_class = np.arange(len(distributions)) % 2 == 0
    distributions[is_first_class, 2] += 1
    return Case(
        Arguments(distributions, is_first_class.astype(str)),
        lambda kernels: kernels.distance[0] == 2,
        make_scan_baseline(distributions),
    )


def make_planar_rotation_case(inputs):
    count = inputs.choose(32, 10_000)
    angles = np.arange(count)[:, None] * (2 * np.pi / count)
    return Case(
        Arguments(count),
        lambda matrices: np.allclose(matrices.mean(axis=0), np.diag([1, 0, 0])),
        Peer("SciPy `Rotation`", lambda: Rotation.from_euler("x", angles).as_matrix()),
        f"{count:,} rotations",
        select=lambda rotations: rotations[0],
    )


def make_rotation_case(inputs):
    ray_count, turn_count = inputs.choose((86, 8), (2030, 32))
    return Case(
        Arguments(ray_count, turn_count),
        lambda rotations: np.allclose(np.average(rotations[0] ** 2, axis=0, weights=rotations[1]), 1 / 3),
        make_fill_baseline((ray_count * turn_count, 3, 3)),
        f"{ray_count * turn_count:,} rotations",
    )


def make_kernel_function_case(inputs, arguments, name, run_peer):
    """Time the creation of a kernel function together with its application."""
    grey = inputs.volume.grey
    options = {"size": describe_size(grey), "select": lambda function: function(grey)}
    return compare_with_peer(arguments, name, lambda: run_peer(grey), **options)


def make_harmonics_case(inputs):
    ray_count, band_count = inputs.choose((86, 4), (5810, 32))
    directions = gi.Sphere.lebedev(ray_count).directions
    z, y, x = directions.T

    def evaluate_with_scipy():
        harmonics = special.sph_harm_y_all(band_count - 1, band_count - 1, np.arccos(z), np.arctan2(y, x))
        return np.sqrt(4 * np.pi) * harmonics.reshape(-1, ray_count)

    return Case(
        Arguments(directions, band_count),
        lambda harmonics: np.allclose((abs(harmonics) ** 2).sum(axis=0), band_count**2),  # the addition theorem
        Peer("SciPy `sph_harm_y_all`", evaluate_with_scipy),
        f"{ray_count:,} directions, {band_count} bands",
    )


CASES = {
    "haar.two_point": make_invariant_case(gi.haar.two_point, [2, 4, 8]),
    "haar.thesis_invariants": make_invariant_case(gi.haar.thesis_invariants),
    "haar.three_point": make_invariant_case(gi.haar.three_point, (4, 6)),
    "haar.n_point": make_invariant_case(gi.haar.n_point, TRIANGLE),
    "haar.direct": make_invariant_case(gi.haar.direct, TRIANGLE, rotations=gi.haar.planar_rotations(8)),
    "haar.co_occurrence": make_invariant_case(gi.haar.co_occurrence, [2, 4, 8], np.linspace(0, 1000, 6)),
    "haar.voxel_features": make_invariant_case(
        gi.haar.voxel_features, VOXEL_RADIUS, select=lambda features: abs(features).sum(axis=(2, 3))
    ),
    "haar.train_voxels": make_voxel_training_case,
    "haar.VoxelModel.segment": make_voxel_segmentation_case,
    "haar.rescaled": make_rescaling_case,
    "haar.select_kernels": make_kernel_selection_case,
    "haar.planar_rotations": make_planar_rotation_case,
    "haar.all_rotations": make_rotation_case,
    "haar.level": lambda inputs: make_kernel_function_case(
        inputs, Arguments(100, 50), "NumPy `interp`", lambda grey: np.interp(grey, [50, 100, 150], [0, 1, 0])
    ),
    "haar.power": lambda inputs: make_kernel_function_case(
        inputs, Arguments(0.5), "NumPy", lambda grey: np.sign(grey) * abs(grey) ** 0.5
    ),
    "real_harmonics": make_harmonics_case,
}
