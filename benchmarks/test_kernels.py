"""Each kernel beside its NumPy reference and stock CuPy, with the bytes that it has to move."""

import functools

import numpy as np
import pytest

import gpuinvariants as gi
from benchmarks import stock
from gpuinvariants import cpu_fallback
from gpuinvariants.detect import circle_votes, sphere_votes
from gpuinvariants.detect.refiner import build_polar_offsets
from gpuinvariants.segment.graph_cut import build_neighbour_table
from tests.compare import compute_relative_error
from tests.kernels import cases

PEER_NAMES = {"reference": "`cpu_fallback`", "kernel": None, "stock": "stock CuPy"}
QUEUED_LAUNCHES = 10  # so that the one synchronization is a small part of the time
BINNED_SPACING = (1.29, 1.29)


@functools.cache
def make_arguments(small):
    """The arguments of each operation, at the size of a crowded monitor stack or a batch of nuclei."""
    rng = np.random.default_rng(0)
    count = 2 if small else 256

    def uniform(*shape, low=0.0, high=1.0):
        return rng.uniform(low, high, shape).astype("f4")

    stack = gi.simulate_stack(1, grains=20, shape=(8, 160, 160) if small else (70, 1040, 1392))[0].grey
    layers = cpu_fallback.bin_layers(stack, 0, 5, (4, 4))
    gradients, _ = cpu_fallback.compute_layer_gradients(layers, BINNED_SPACING)
    extent = tuple(np.multiply(BINNED_SPACING, layers.shape[1:]))
    grids, scales, cell_count = circle_votes.build_accumulator_layout((5, 25), (0, 0), extent, BINNED_SPACING[0])
    circle_arguments = (gradients, np.float32([2e5]), BINNED_SPACING, grids, scales, cell_count)
    peak_arguments = (cpu_fallback.vote_circles(*circle_arguments), grids, scales, 0.1, 3000)
    peaks, _ = cpu_fallback.find_peaks(*peak_arguments)

    volume = gi.simulate_confocal_grain("Poaceae", 0).grey[:, ::2, ::2]
    volume = np.tile(volume, (1, 1, 1) if small else (2, 4, 4))
    volume_gradients, _ = sphere_votes.compute_binned_gradients(gi.Volume(volume, (1, 1, 1)))
    grid_shape = [length // 4 + 4 for length in volume.shape]
    sphere_layout = (np.int32([[0, *grid_shape]]), np.float32([[20, 4, 2, 2, 2]]), int(np.prod(grid_shape)))

    patches = uniform(count, 144, 144)
    radii = uniform(count, 36, 128, high=50)
    profile_arguments = (uniform(count, 36, 128), uniform(count, 36, 128), np.maximum(uniform(6, 36, low=-2), 0), 7)
    side = 24 if small else 640  # of a slide scanner's tile, for the learned detector
    grid_side = side // 3 + 8
    octaves = [uniform(1, side >> octave, side >> octave, 3) for octave in range(2)]
    circles = np.column_stack(
        [np.zeros(4 * count, "f4"), uniform(4 * count, 2, high=side), uniform(4 * count, low=5, high=20)]
    )
    polar_layers = cases.make_layers((193, 48), (145, 64), (193, 64), (66, 64), (65, 5))
    # Nuclei side by side, each in a box of 16 x 28 x 28 voxels.
    is_inside = np.linalg.norm(np.indices((16, 28, 28)).T * (2, 1, 1) - 14, axis=3).T < 10
    labels = np.hstack([is_inside * np.int32(index + 1) for index in range(count)])
    objects = np.int32([[index + 1, 0, 28 * index, 0, 16, 28 * (index + 1), 28, -1] for index in range(count)])
    nuclei = (uniform(1, *labels.shape, high=4000).astype("u2"), labels, objects)
    gradient = uniform(3, count, 14, 302, low=-1)
    cutout_layers = np.int32([[index, z] for index in range(count) for z in range(-8, 24)])
    window_shape = np.minimum((11, 100, 100), stack.shape)
    window_starts = uniform(count, 3) * (stack.shape - window_shape)
    windows = np.int32(np.column_stack([window_starts, np.tile(window_shape, (count, 1))]))
    window_arguments = (stack[None], uniform(0), windows, int(count * window_shape.prod()))
    return {
        "cut_windows": window_arguments,
        "compress_windows": (cpu_fallback.cut_windows(*window_arguments)[0], windows, 1),
        "find_segment_minima": (uniform(count, 3000), np.arange(0, 3001, 150, dtype="i4")),
        "select_rank": (uniform(7, 1000), 500),
        "measure_cutouts": (*nuclei, uniform(count, 3, low=13, high=15), (2.0, 1.0, 1.0)),
        "isolate_cutouts": (*nuclei, uniform(count, 1, high=99).astype("u2"), cutout_layers, (30, 30)),
        "filter_medians": (uniform(3, side // 12, side // 12), 5),
        "compute_contrast": (uniform(3, 1, side, side), uniform(3, 1, side // 12, side // 12), (12, 12), uniform(1)),
        "halve_images": (octaves[0],),
        "compute_fields": (octaves[0], (-12.0, -12.0), (1.5, 1.5), (grid_side, grid_side)),
        "score_pixels": (uniform(1, 8, grid_side, grid_side), *cases.score_pixels()[0][1:]),
        "decode_circles": (uniform(1, grid_side, grid_side, 2), 0.9, (1.5, 1.5), 3.0, 7.5),
        "compact_indices": ((uniform(grid_side**2) < 0.01).astype("i4"),),
        "sample_rings": (octaves, (1.0, 1.0), 15.0, circles, build_polar_offsets()),
        "integrate_polar_kernel": (uniform(4 * count, 48, 48), uniform(4 * count), polar_layers, uniform(64)),
        "bin_layers": (stack, 0, 1, (4, 4)),
        "compute_layer_gradients": (layers, BINNED_SPACING),
        "vote_circles": circle_arguments,
        "find_peaks": peak_arguments,
        "discard_enclosed_peaks": (peaks, 0.5, 0.7),
        "vote_spheres": (volume_gradients, np.float32([1e5]), (1, 1, 1), *sphere_layout),
        "cut_patches": (stack, (20, 1, 1), uniform(count, 3, high=150), uniform(count, low=0.5), 144),
        "blur_patches": (patches, 2.0),
        "sample_rays": (patches, radii, 1),
        "isolate_particles": (cpu_fallback.blur_patches(patches, 2), uniform(count, 128, low=45, high=50)),
        "rotate_patches": (uniform(count, 96, 96), uniform(count, high=6)),
        "find_closed_paths": (uniform(8 * count, 24, 48), uniform(8 * count, 24, 48), 0.125, False),
        "find_optimal_surfaces": (
            np.int32(uniform(count // 32 + 1, 20, 194, low=-200, high=200) + np.linspace(200, -200, 20)[:, None]),
            build_neighbour_table(194),
            31,
        ),
        "sample_band": (
            uniform(count, 88, 88),
            uniform(count, low=0.9),
            uniform(count, 48, low=20, high=24),
            uniform(count, 48, low=-0.3, high=0.3),
            uniform(count, 48, low=25, high=90),
            uniform(32, low=0.75, high=1.5),
        ),
        "sample_structure": (patches, radii, 1.3),
        "mix_samples": (uniform(32, 32), uniform(count, 32, 64)),
        "recentre_borders": (uniform(count, 64, low=9, high=11), 12),
        "compute_shell_histograms": profile_arguments,
        "suppress_overlaps": (
            uniform(8 * count, 3, high=200),
            uniform(8 * count, low=5, high=25),
            uniform(8 * count),
            0.7,
        ),
        "project_profile": profile_arguments,
        "compute_fourier_magnitudes": (uniform(count, 31, 16, 128), 16),
        "compute_l1_distances": (uniform(count, 896), uniform(8 * count, 896)),
        "compute_band_products": (uniform(16, 4096 * count), uniform(16, 4096 * count)),
        "compute_coverage_gains": (
            uniform(16 * count, 16 * count),
            np.empty((0, 0), "i4"),
            uniform(16 * count),
            np.arange(16 * count, dtype="i4"),
        ),
        "cut_cubes": (volume, uniform(count, 3, low=26, high=30), uniform(count, 3, low=0.5, high=1.1), 36),
        "sample_derivatives": (
            uniform(count, 36, 36, 36),
            np.triu(np.tril(uniform(3, 36, 36), 4), -4),
            4,
            gi.Sphere.lebedev(302).directions.T.astype("f4", order="C"),
            uniform(count, 14, 302, low=2, high=15),
        ),
        "compute_isosurface_terms": (gradient, np.linalg.norm(gradient, axis=0), uniform(6, count, 14, 302, low=-1)),
        "compute_surface_gains": (
            uniform(count, 20, 194, high=0.5) - np.tanh(np.linspace(-3, 3, 20, dtype="f4"))[:, None],
            uniform(count, 194, low=-0.1),
            256,
        ),
        "sample_cubes": (uniform(3, count, 36, 36, 36), uniform(3, count, 14, 302, low=-16, high=16)),
    }


def upload_arrays(value, cuda):
    if isinstance(value, list):
        return [upload_arrays(member, cuda) for member in value]
    return cuda.transfer_array_blocking(value) if isinstance(value, np.ndarray) else value


def get_checked_array(name, result):
    if name == "compress_windows":  # the same pixels have several codes
        return result[1]
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", cpu_fallback.__all__)
@pytest.mark.parametrize("implementation", PEER_NAMES)
def test_operation(implementation, name, cuda, time_workload, is_small_run):
    arguments = make_arguments(is_small_run)[name]
    expected = get_checked_array(name, getattr(cpu_fallback, name)(*arguments))
    values = (member for value in (*arguments, expected) for member in (value if isinstance(value, list) else [value]))
    byte_count = sum(value.nbytes for value in values if isinstance(value, np.ndarray))
    if (implementation, name) == ("stock", "find_peaks"):
        expected = expected[0, 0]  # stock CuPy computes the highest support only
    if implementation != "reference":
        arguments = upload_arrays(list(arguments), cuda)
    operation = getattr({"reference": cpu_fallback, "kernel": cuda.ops, "stock": stock}[implementation], name)
    call_count = 1 if is_small_run or implementation == "reference" else QUEUED_LAUNCHES

    def run():
        for _ in range(call_count):
            result = operation(*arguments)
        return result

    def check(result):
        return compute_relative_error(get_checked_array(name, result), expected) < 1e-3

    time_workload(f"Kernel `{name}`", run, check, peer=PEER_NAMES[implementation], each=call_count, bytes=byte_count)


def test_bandwidth(cuda, time_workload, is_small_run):
    source = cuda.xp.ones(2**10 if is_small_run else 2**28, "f4")
    target = cuda.xp.zeros_like(source)
    time_workload(
        "Kernel baseline: a copy on the device",
        lambda: [cuda.xp.copyto(target, source) for _ in range(QUEUED_LAUNCHES)],
        lambda _: float(target[-1]) == 1,
        each=QUEUED_LAUNCHES,
        bytes=2 * source.nbytes,
    )
