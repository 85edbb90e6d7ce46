"""Arguments of irregular sizes for every operation. Each function lists the calls of the operation of its name."""

import numpy as np
from scipy import ndimage

from gpuinvariants import Volume, cpu_fallback, szip
from gpuinvariants.detect.circle_votes import build_accumulator_layout
from gpuinvariants.detect.proposer import build_field_layout, build_ring_filters
from gpuinvariants.detect.refiner import build_polar_offsets
from gpuinvariants.detect.sphere_votes import compute_binned_gradients
from gpuinvariants.segment.graph_cut import build_neighbour_table

SPACING = (1.0, 1.25)


def make_random(*shape, low=0.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def make_stacks():
    return [
        make_random(5, 37, 43, high=max_value).astype(dtype)
        for dtype, max_value in (("u1", 255), ("u2", 65535), ("f4", 1))
    ]


def bin_layers():
    calls = [(stack, 1, 2, factors) for stack in make_stacks() for factors in ((1, 1), (3, 4), (5, 2), (17, 16))]
    return calls + [
        (make_random(3, 131, 44, low=low, high=255).astype("u1"), 0, 2, (bin_height, 4))
        for low, bin_height in ((0, 3), (250, 64))
    ]


def make_ring_stack():
    y, x = np.indices((61, 75))
    layers = [np.tanh(np.hypot(y - 20 - 7 * z, 1.25 * (x - 30)) - 6 - 4 * z) for z in range(3)]
    return np.rint(50 * np.array(layers) + make_random(3, 61, 75, high=9)).astype(np.float32)


def compute_layer_gradients():
    return [(make_ring_stack(), SPACING), (make_ring_stack()[:1, :3, :4], (1.0, 1.0))]


def vote_circles():
    gradients, _ = cpu_fallback.compute_layer_gradients(make_ring_stack(), SPACING)
    layouts = [
        build_accumulator_layout((4.0, 16.0), origin, (61.0, 93.75), 1.25) for origin in ((0.0, 0.0), (77.0, 130.0))
    ]
    return [(gradients, np.float32([300]), SPACING, *layout) for layout in layouts]


def find_peaks():
    calls = [
        (cpu_fallback.vote_circles(*call), *call[3:5], 0.1, size)
        for call, size in zip(vote_circles(), (5, 900), strict=True)
    ]
    votes, *other_arguments = calls[1]
    return [*calls, (votes // 60 * 60, *other_arguments)]  # with many ties


def discard_enclosed_peaks():
    """Rows in descending support, with and without padding."""
    peaks = make_random(150, 5, low=0.1) * np.float32([2, 1, 60, 70, 12])
    peaks = peaks[np.argsort(-peaks[:, 0])]
    return [(np.pad(peaks[:count], ((0, padding), (0, 0))), 0.5, 0.7) for count, padding in ((150, 0), (77, 9), (1, 0))]


def filter_medians():
    return [(make_random(2, 13, 17), 5), (np.rint(make_random(3, 1, 4, high=3)), 5)]


def compute_contrast():
    floor = np.float32([0.1])
    return [
        (make_random(3, 2, 23, 31), make_random(3, 2, 5, 6), (4, 5), floor),
        (make_random(1, 3, 7, 9, low=-1), make_random(1, 3, 1, 1, low=-1), (7, 9), floor),
    ]


def halve_images():
    return [(make_random(2, 11, 14, 3),), (make_random(1, 2, 3, 3),)]


def compute_fields():
    return [(make_random(2, 21, 27, 3), (-2.25, 1.5), (1.25, 0.75), (11, 19))]


def make_layers(*shapes):
    return [make_random(*shape, low=-1) * np.float32(2 / shape[0] ** 0.5) for shape in shapes]


def score_pixels():
    layers = make_layers((43, 32), (33, 32), (33, 2))
    return [(make_random(2, 8, 14, 23, low=-1), build_ring_filters(), build_field_layout(), *layers)]


def decode_circles():
    scores = make_random(2, 9, 13, 2, low=-1)
    return [(values, 0.1, (1.5, -0.7), 3.2, 8.0) for values in (scores, np.rint(scores), scores[:1, :1, :1])]


def compact_indices():
    return [((make_random(size) < rate).astype(np.int32),) for size, rate in ((1501, 0.1), (70, 0), (1, 1), (64, 1))]


def sample_rings():
    octaves = [make_random(2, 41 >> octave, 37 >> octave, 3) for octave in range(3)]
    circles = np.float32([[0, 20, 30, 3], [1, -2, 11, 4], [1, 40, 50, 7.9], [0, 17, 9, 30]])
    return [(octaves[:count], (1.0, 1.25), 4.0, circles, build_polar_offsets(True)) for count in (1, 3)]


def integrate_polar_kernel():
    layers = make_layers((193, 48), (145, 64), (193, 64), (66, 64), (65, 5))
    return [(make_random(3, 48, 48, low=-1), make_random(3), layers, make_random(64, low=-1))]


def cut_patches():
    centres = np.float32([[7.3, 18.3, 12.1], [-4, -3, 50], [99, 36, 0]])
    pixel_sizes = np.float32([0.3, 1.7, 0.6])
    return [
        (stack, (2.0, 1.0, 0.6), centres, pixel_sizes, 19, flat_field)
        for stack in make_stacks()
        for flat_field in (None, make_random(2, 37, 43))
    ]


def blur_patches():
    return [(make_random(3, 21, 17), sigma) for sigma in (0.5, 4.0)]


def sample_rays():
    return [(make_random(3, 22, 22), make_random(3, 5, 13, high=14), order) for order in (0, 1)]


def sample_band():
    guide = make_random(3, 13, low=8, high=20)
    boundary_distance = make_random(3, 1, 13, low=10, high=40)[:, 0]
    return [
        (
            make_random(3, 22, 22),
            make_random(3, low=2, high=3),
            guide,
            make_random(3, 13, low=-1),
            boundary_distance,
            make_random(5, low=0.5, high=1.5),
        )
    ]


def sample_structure():
    """Noise on a slope, since a gradient that almost vanishes has no direction to agree on; and a uniform patch."""
    patches = make_random(4, 22, 22) + np.arange(22, dtype=np.float32) * np.float32(0.7)
    patches[3] = 1
    return [(patches, make_random(4, 5, 13, high=14), 1.3)]


def mix_samples():
    return [(make_random(7, 37), make_random(3, 37, 5)), (make_random(64, 48), make_random(9, 48, 1))]


def recentre_borders():
    return [(make_random(5, 48, low=6, high=9), 4), (make_random(2, 67, low=0.2, high=9), 12)]


def compute_shell_histograms():
    sizes = ((11, 37, 2), (1, 128, 5), (70, 3, 8), (14, 50, 9))
    calls = [
        (
            make_random(3, sample_count, ray_count, low=-0.1, high=1.1),
            make_random(3, sample_count, ray_count, 1)[..., 0],
            make_random(4, sample_count),
            bin_count,
        )
        for sample_count, ray_count, bin_count in sizes
    ]
    return [*calls, (*calls[-1], make_random(50, high=0.04))]


def isolate_particles():
    return [
        (ndimage.gaussian_filter(make_random(2, size, size), 1), make_random(2, 12, low=4, high=9)) for size in (20, 23)
    ]


def compute_surface_gains():
    """Noisy solid, dark and hollow particles, small integers with many ties, and a uniform particle."""
    steps = np.linspace(-3, 3, 20, dtype=np.float32)[:, None]
    walls = np.array([-np.tanh(steps), np.tanh(steps), np.exp(-(steps**2))])
    profiles = [
        walls + make_random(3, 20, 194, high=0.5),
        np.rint(make_random(4, 7, 51, high=4)),
        np.ones((1, 4, 2), "f4"),
    ]
    return [(values, make_random(len(values), values.shape[2], low=-0.1), 256) for values in profiles]


def find_optimal_surfaces():
    """Noise about a radial trend, small integers with many ties, and uniform signs."""
    trend = np.linspace(200, -200, 20)[:, None]
    gains_and_stiffness = [
        (make_random(2, 20, 194, low=-300, high=300) + trend, 31),
        (make_random(4, 5, 50, low=-3, high=3), 1),
        (make_random(2, 1, 86, low=-9, high=9), 0),
        (np.ones((3, 3, 50)) * np.array([-1, 0, 1])[:, None, None], 2),
    ]
    return [
        (gains.astype(np.int32), build_neighbour_table(gains.shape[2]), stiffness)
        for gains, stiffness in gains_and_stiffness
    ]


def find_closed_paths():
    maps = [
        (make_random(5, 9, 24, low=-1), 0.1),
        (np.rint(make_random(3, 40, 48, low=-3, high=3)), 0.25),
        (make_random(1, 1, 8), 0.0),
    ]
    return [
        (scores, make_random(*scores.shape, 1)[..., 0], penalty, both_polarities)
        for scores, penalty in maps
        for both_polarities in (False, True)
    ]


def suppress_overlaps():
    priority = np.rint(make_random(700, low=-2, high=9))
    chain = np.outer(np.arange(300, dtype=np.float32), np.float32([0, 0, 1]))  # each decision depends on the last
    dense_cases = [
        (make_random(700, 3, high=60), make_random(700, low=1, high=6), case_priority, 0.7)
        for case_priority in (priority, 0 * priority)
    ]
    return [*dense_cases, (chain, np.ones(300, np.float32), 300 - chain[:, 2], 0.7)]


def project_profile():
    direction = np.clip(make_random(3, 11, 37, low=-0.1, high=1.1), 0, 1)
    return [
        (direction, make_random(3, 11, 37), np.maximum(make_random(4, 11, low=-1), 0), bin_count)
        for bin_count in (2, 16)
    ]


def compute_fourier_magnitudes():
    return [
        (make_random(3, 5, 7, 48), 8),
        (make_random(2, 301), 16),
        (make_random(131, 40), 19),
        (make_random(3, 134), 9),
        (make_random(2, 2), 2),
    ]


def compute_l1_distances():
    return [(make_random(19, 70), make_random(35, 70)), (make_random(1, 3), make_random(2, 3))]


def compute_band_products():
    return [(make_random(25, 77, low=-1), make_random(25, 78)[:, :77]), (make_random(1, 1), make_random(1, 1))]


def make_labelled_stacks():
    """Object 2 has no background in its box, and object 3 has a mask in one layer."""
    labels = make_random(5, 37, 43, high=4).astype(np.int32)
    labels[:2, :4, :6] = 2
    objects = np.int32([[1, 0, 0, 0, 5, 37, 43, -1], [2, 0, 0, 0, 2, 4, 6, -1], [3, 1, 20, 30, 5, 37, 41, 2]])
    stacks = [*make_stacks(), make_random(5, 37, 43, low=-2)]
    return [
        (np.array([stack, stack[::-1] // 2]), labels[:depth], objects)
        for stack, depth in zip(stacks, (5, 1, 5, 1), strict=True)
    ]


def measure_cutouts():
    return [(*inputs, make_random(3, 3, high=4), (2.0, 1.0, 1.25)) for inputs in make_labelled_stacks()]


def isolate_cutouts():
    layers = np.int32([[0, -1], [0, 0], [0, 4], [0, 5], [1, 1], [1, 2], [2, 0], [2, 1], [2, 1], [2, 4]])
    return [(*inputs, inputs[0][:, 0, 0, :3].T, layers, (39, 46)) for inputs in make_labelled_stacks()]


def cut_cubes():
    centres = np.float32([[2.3, 18.3, 20.1], [-9, 50, 0], [4, 36, 42]])
    steps = np.float32([[0.3, 0.4, 1], [1, 1.7, 2.9], [2, 1, 1]])
    return [(stack, centres, steps, 7) for stack in make_stacks()]


def sample_cubes():
    return [(make_random(2, 3, 9, 9, 9), make_random(3, 3, 5, 13, low=-6, high=6))]


def sample_derivatives():
    """Random banded filters, and radii that reach beyond the cubes."""
    calls = []
    for size, order_count, radius in ((36, 3, 4), (9, 3, 2), (11, 2, 3)):
        filters = np.triu(np.tril(make_random(order_count, size, size, low=-1), radius), -radius)
        directions = np.rint(make_random(3, 13, low=-4, high=4)) / 4
        radii = np.rint(make_random(2, 23, 13, high=2 * size)) / 3
        calls.append((make_random(2, size, size, size), filters, radius, directions, radii))
    return calls


def compute_isosurface_terms():
    gradient = make_random(3, 2, 5, 13, low=-1)
    hessian = make_random(6, 2, 5, 13, low=-1)
    gradient[:, 0, :2] = hessian[:, 0, 1:3] = 0
    return [(gradient, np.linalg.norm(gradient, axis=0), hessian)]


def vote_spheres():
    offsets = np.indices((15, 31, 27)).T * (2, 1, 1.25) - (14, 15, 17)
    ball = 50 * np.tanh(7 - np.linalg.norm(offsets, axis=3).T) + make_random(15, 31, 27, high=9)
    gradients, _ = compute_binned_gradients(Volume(ball, (2, 1, 1.25)))
    grids = np.int32([[0, 14, 15, 16], [3360, 9, 9, 9]])
    scales = np.float32([[5, 2.5, 1, 1.2, 1.9], [7, 3, 2, 2, 1]])
    return [(gradients, np.float32([9e4]), (2, 1, 1.25), grids, scales, 3360 + 729)]


def rotate_patches():
    return [(make_random(3, 21, 21), np.float32([0.4, -2, 5]))]


def compute_coverage_gains():
    rows = np.int32([8, 0, 3, 3, 1, 2, 7, 6, 5])
    neighbours = make_random(9, 5, high=77).astype(np.int32)
    return [
        (make_random(9, 77), neighbours[:0], make_random(77), rows),
        (make_random(9, 6)[:, :5], neighbours, make_random(77), rows),
    ]


def find_segment_minima():
    return [(make_random(row_count, 171), np.int32([0, 1, 34, 66, 171])) for row_count in (1, 7)]


def select_rank():
    ties = np.floor(make_random(3, 301, low=1, high=9))
    return [(make_random(1, 1), 0), (ties, 0), (ties, 150), (make_random(2, 70, low=-1), 69)]


def cut_windows():
    windows = np.int32([[0, 0, 0, 5, 37, 43], [1, 2, 3, 0, 4, 5], [4, 36, 42, 1, 1, 1], [1, 3, 2, 3, 30, 35]])
    flat_field = np.stack([make_random(2, 37, 43, high=0.4), make_random(2, 37, 43, low=0.9)], axis=1)
    flat_field[1, :, 0, 0] = -1, 1e6  # out of range, in the first window only
    calls = []
    for stack in make_stacks():
        pixels = np.stack([stack, stack[::-1]])
        calls += [(pixels, flat_field[:0], windows, 23_000), (pixels, flat_field, windows, 22_212)]
    return [*calls, (pixels, flat_field[:0], np.tile(windows[2:], (20, 1)), 120_000)]


def compress_windows():
    """Ramps with noise from none to the full range, which needs every kind of code, in rows of many widths."""
    shapes = [(2, 20, 33), (1, 9, 7), (0, 5, 9), (3, 25, 9), (1, 40, 64), (9, 45, 71), (1, 1, 4100), (2, 10, 31)]
    windows = np.int32([(0, 0, 0, *shape) for shape in shapes])
    rng = np.random.default_rng(0)
    calls = []
    for dtype, max_value in (("u1", 255), ("u2", 65535), ("f4", 255)):
        count = 2 * windows[:, 3:].prod(axis=1).sum() + 3
        sigmas = np.repeat(rng.choice([0, 0, 0.3, *2.0 ** np.arange(np.log2(max_value) + 1)], count), 150)[:count]
        ramp = max_value * np.sin(np.arange(count) / 5000) ** 2
        packed = np.rint(rng.normal(ramp, sigmas)).clip(0, max_value).astype(dtype)
        calls += [(packed, windows, 2), (packed[:9000], windows, 1)]
    steps = np.cumsum(rng.random(count) < 0.004, dtype="u1")  # long runs of zero residuals
    steps[-14_000:-6000] = 7
    return [*calls, (steps, windows, 2), (rng.integers(256, size=9000, dtype="u1"), windows, 1)]


def decode_windows(arguments, streams, lengths):
    """Return the pixels of the streams of `compress_windows`, which need not be the same bytes on both backends."""
    packed, windows, channel_count = arguments
    decoded = np.zeros_like(packed)
    sizes = channel_count * windows[:, 3:].prod(axis=1)
    for offset, size, width, length in zip(np.cumsum(sizes) - sizes, sizes, windows[:, 5], lengths, strict=True):
        if length:
            chunk = szip.build_chunk(streams[offset * packed.itemsize :][:length], int(size) * packed.itemsize)
            decoded[offset : offset + size] = szip.decode_chunk(chunk, (-1, int(width)), packed.dtype).ravel()
    return decoded.view(np.uint8), lengths > 0
