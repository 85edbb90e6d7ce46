"""Each kernel's operation in stock CuPy and `cupyx`: the baseline that a hand-written kernel has to beat."""

import functools
import itertools
import math
import types

import cupy as cp
import numpy as np
from cupyx.scipy import fft, ndimage
from gpuinvariants.cpu_fallback import borders, derivatives, gains, polar, rays

from gpuinvariants import cpu_fallback

SCHARR = ([0.1875, 0.625, 0.1875], [-0.5, 0, 0.5], [1, -2, 1])


def _filter_separable(images, along_y, along_x):
    for axis, taps in ((-2, along_y), (-1, along_x)):
        images = ndimage.correlate1d(images, cp.asarray(taps, "f4"), axis, mode="nearest")
    return images


def _interpolate(images, *coordinates):
    """Linear interpolation in each of the images, at that image's coordinates."""
    image_indices = cp.arange(len(images), dtype="f4").reshape(-1, *[1] * (coordinates[0].ndim - 1))
    return ndimage.map_coordinates(
        images, cp.stack(cp.broadcast_arrays(image_indices, *coordinates)), order=1, mode="nearest"
    )


def _get_patch_offsets(size):
    steps = cp.arange(size, dtype="f4") - (size - 1) / 2
    return steps[:, None], steps, (size - 1) / 2


def bin_layers(stack, first, stride, factors):
    bin_height, bin_width = factors
    layers = stack[first::stride]
    height = layers.shape[1] // bin_height
    width = layers.shape[2] // bin_width
    return (
        layers[:, : height * bin_height, : width * bin_width]
        .reshape(-1, height, bin_height, width, bin_width)
        .sum(axis=(2, 4), dtype="f4")
    )


def compute_layer_gradients(layers, spacing):
    y = _filter_separable(layers, [-1, 0, 1], [1, 2, 1]) * (spacing[1] / spacing[0])
    x = _filter_separable(layers, [1, 2, 1], [-1, 0, 1])
    energy = cp.pad((y * y + x * x)[:, 1:-1, 1:-1], ((0, 0), (1, 1), (1, 1)))
    return cp.stack([y, x, energy]), cp.bincount(energy[:, 1:-1:3, 1:-1:3].ravel().view("i4") >> 19, minlength=4096)


def _thin_edges(gradients, threshold, spacing):
    """Return the indices, positions, normals and vote weights of the local maxima along the gradient."""
    energy = gradients[-1].ravel()
    shape = gradients.shape[1:]
    axes = len(spacing)
    position = cp.flatnonzero(energy > threshold)
    normals = gradients[:-1].reshape(axes, -1)[:, position] / cp.sqrt(energy[position])
    step = sum(cp.rint(1.3 * normals[k]).astype(int) * math.prod(shape[3 - axes + k + 1 :]) for k in range(axes))
    is_maximum = (energy[position] > energy[position + step]) & (energy[position] >= energy[position - step])
    position, index = position[is_maximum], cp.unravel_index(position[is_maximum], shape)
    coordinates = [(along.astype("f4") + 0.5) * size for along, size in zip(index[-axes:], spacing, strict=True)]
    return (
        index,
        coordinates,
        normals[:, is_maximum],
        2 + (energy[position] > 4 * threshold).astype(int) + (energy[position] > 16 * threshold),
    )


def _cast_votes(cells, shape, weights, planes=()):
    is_interior = math.prod((cell > 0) & (cell < n - 1) for cell, n in zip(cells, shape[len(planes) :], strict=True))
    flat_indices = cp.ravel_multi_index((*planes, *cells), shape, mode="clip")
    return cp.bincount(flat_indices, weights * is_interior, math.prod(shape)).reshape(shape)


def vote_circles(gradients, threshold, spacing, grids, scales, cells):
    (layer, _, _), coordinates, normals, weights = _thin_edges(gradients, threshold, spacing)
    votes_by_grid = []
    for (_, *shape), (radius, cell, _, *corner) in zip(grids.tolist(), scales.tolist(), strict=True):
        sides = [
            [
                ((position + side * radius * n) / cell + c).astype(int)
                for position, n, c in zip(coordinates, normals, corner, strict=True)
            ]
            for side in (1, -1)
        ]
        votes = sum(_cast_votes(side, (gradients.shape[1], *shape), weights, (layer,)) for side in sides)
        smooth = ndimage.correlate(votes, cp.asarray([np.outer([1, 2, 1], [1, 2, 1])], float), mode="constant")
        votes_by_grid.append(cp.stack([smooth.max(axis=0), smooth.argmax(axis=0)]).reshape(2, -1))
    return cp.concatenate(votes_by_grid, axis=1)


def vote_spheres(gradients, threshold, spacing, grids, scales, cells):
    _, coordinates, normals, weights = _thin_edges(gradients, threshold, spacing)
    parts = [
        _cast_votes(
            [
                ((position + radius * n) / cell + c).astype(int)
                for position, n, c in zip(coordinates, normals, corner, strict=True)
            ],
            tuple(shape),
            weights,
        )
        for (_, *shape), (radius, cell, *corner) in zip(grids.tolist(), scales.tolist(), strict=True)
    ]
    return cp.concatenate([part.ravel() for part in parts])


def find_peaks(votes, grids, scales, min_support, capacity):
    """Only the best support. It leaves out the comparison between radii, so it does less than the kernel."""
    peaks = []
    for (start, *shape), share in zip(grids.tolist(), scales[:, 2].tolist(), strict=True):
        support = votes[0, start : start + math.prod(shape)].reshape(shape) * share
        peaks.append(support[(support == ndimage.maximum_filter(support, 3)) & (support >= min_support)])
    return cp.sort(cp.concatenate(peaks))[-1]


def discard_enclosed_peaks(peaks, max_support_fraction, max_radius_fraction):
    support, _, y, x, radii = peaks.T
    is_enclosed = (y[:, None] - y) ** 2 + (x[:, None] - x) ** 2 < radii**2
    is_enclosed &= (support[:, None] < max_support_fraction * support) & (radii[:, None] < max_radius_fraction * radii)
    return support * ~is_enclosed.any(axis=1)


def cut_patches(stack, spacing, centres, pixel_sizes, size):
    """For pixels of up to 1.5 voxels, which are one sample each."""
    y, x, _ = _get_patch_offsets(size)
    centres = centres[:, :, None, None]
    pixel_sizes = pixel_sizes[:, None, None]
    coordinates = [(centres[:, k] + pixel_sizes * along) / spacing[k] for k, along in ((1, y), (2, x))]
    coordinates = cp.stack(cp.broadcast_arrays(cp.rint(centres[:, 0] / spacing[0]), *coordinates))
    return ndimage.map_coordinates(stack, coordinates, output="f4", order=1, mode="nearest")


def blur_patches(patches, sigma):
    return ndimage.gaussian_filter(patches, (0, sigma, sigma), mode="nearest", truncate=math.ceil(3 * sigma) / sigma)


def _rebind_to_cupy(reference, **names):
    """Return a reference function that uses CuPy in place of NumPy."""
    return types.FunctionType(reference.__code__, reference.__globals__ | {"np": cp, **names})


@functools.cache
def _upload_table(build, *arguments):
    return cp.asarray(build(*arguments), blocking=True)


def _sample_derivatives(patches, radii, orders):
    sin, cos = _get_ray_directions(radii.shape[2])
    centre = (patches.shape[1] - 1) / 2
    y = centre + radii * sin
    x = centre + radii * cos
    return [_interpolate(_filter_separable(patches, SCHARR[dy], SCHARR[dx]), y, x) for dy, dx in orders]


_get_ray_directions = functools.partial(_upload_table, rays.get_ray_directions)
_RAY_OVERRIDES = {"_sample_derivatives": _sample_derivatives, "get_ray_directions": _get_ray_directions}
_RAY_OVERRIDES["_rotate_to_ray_frame"] = _rebind_to_cupy(rays._rotate_to_ray_frame, **_RAY_OVERRIDES)
sample_rays = _rebind_to_cupy(rays.sample_rays, np=types.SimpleNamespace(array=cp.stack), **_RAY_OVERRIDES)
sample_band = _rebind_to_cupy(rays.sample_band, _compute_magnitudes=cp.hypot, **_RAY_OVERRIDES)
sample_structure = _rebind_to_cupy(
    rays.sample_structure, _compute_half_turns=lambda y, x: cp.arctan2(y, x) / np.pi, **_RAY_OVERRIDES
)


def _compute_fourier_terms(y, x, weights, harmonic_count):
    angles = cp.arctan2(y, x)[:, :, None] * cp.arange(harmonic_count + 1, dtype="f4")
    return weights[:, None] @ cp.concatenate([cp.cos(angles), cp.sin(angles)], axis=2)


recentre_borders = _rebind_to_cupy(
    borders.recentre_borders,
    _compute_fourier_terms=_compute_fourier_terms,
    get_ray_directions=_get_ray_directions,
    _get_synthesis_matrix=functools.partial(_upload_table, borders._get_synthesis_matrix),
)
mix_samples = borders.mix_samples


def isolate_particles(patches, limits):
    y, x, centre = _get_patch_offsets(patches.shape[1])
    ray = cp.arctan2(y, x) % (2 * np.pi) * (limits.shape[1] / (2 * np.pi))
    ray_limit, next_limit = (limits[:, (ray.astype(int) + step) % limits.shape[1]] for step in (0, 1))
    scale = cp.minimum((ray_limit + ray % 1 * (next_limit - ray_limit)) / cp.hypot(y, x), 1)
    return _interpolate(patches, centre + y * scale, centre + x * scale)


def rotate_patches(patches, angles):
    y, x, centre = _get_patch_offsets(patches.shape[1])
    sin = cp.sin(angles)[:, None, None]
    cos = cp.cos(angles)[:, None, None]
    return _interpolate(patches, centre + y * cos + x * sin, centre + x * cos - y * sin)


def find_optimal_surfaces(gains, neighbours, stiffness):
    """CuPy has no maximum flow, so SciPy solves it on the host."""
    return cp.asarray(cpu_fallback.find_optimal_surfaces(gains.get(), neighbours.get(), stiffness))


def find_closed_paths(scores, radii, penalty, both_polarities):
    """Without `both_polarities`."""
    count, samples, ray_count = scores.shape
    distances = cp.arange(samples)[:, None] - cp.arange(samples)
    costs = cp.where(abs(distances) <= 2, distances * distances * penalty, np.inf).astype("f4")
    totals = cp.zeros((count, samples), "f4")
    moves = []
    path = cp.empty((count, ray_count), "i4")
    for step in range(2 * ray_count):
        candidates = totals[:, None] - costs
        totals = candidates.max(axis=2) + scores[:, :, step % ray_count]
        moves.append(candidates.argmax(axis=2))
    position = totals.argmax(axis=1)
    for step in range(2 * ray_count - 1, ray_count // 2, -1):
        position = path[:, (step - 1) % ray_count] = moves[step][cp.arange(count), position]
    return cp.take_along_axis(radii, path[:, None], axis=1)[:, 0]


def suppress_overlaps(centres, radii, priority, overlap):
    order = cp.argsort(-priority)
    overlaps = cp.triu(
        ((centres[order, None] - centres[order]) ** 2).sum(axis=2)
        < (overlap * (radii[order, None] + radii[order])) ** 2,
        1,
    )
    is_selected = priority[order] > 0
    while not bool(
        ((next_selected := (priority[order] > 0) & ~(overlaps & is_selected[:, None]).any(axis=0)) == is_selected).all()
    ):
        is_selected = next_selected
    return cp.pad(order[is_selected], (0, len(order) - int(is_selected.sum())))


def project_profile(direction, weight, shells, bin_count):
    triangular_weights = cp.maximum(
        1 - abs(cp.clip(direction, 0, 1)[:, None] * (bin_count - 1) - cp.arange(bin_count, dtype="f4")[:, None, None]),
        0,
    )
    return cp.ascontiguousarray((shells @ (triangular_weights * weight[:, None])).swapaxes(1, 2))


def compute_shell_histograms(direction, weight, shells, bin_count):
    return cp.sqrt(project_profile(direction, weight, shells, bin_count).mean(axis=3))


def compute_fourier_magnitudes(rings, term_count):
    return abs(fft.rfft(rings)[..., :term_count]) / rings.shape[-1]


def compute_l1_distances(first, second):
    return cp.stack([abs(second - row).sum(axis=1) for row in first])


def compute_band_products(first, second):
    products = first * second
    return cp.stack([products[band**2 : (band + 1) ** 2].sum(axis=0) for band in range(math.isqrt(len(first)))])


def compute_coverage_gains(similarity, neighbours, coverage, rows):
    return cp.maximum(similarity[rows] - coverage, 0).sum(axis=1)


def cut_cubes(stack, centres, steps, size):
    """For cubes within the stack."""
    cubes = []
    for centre, step in zip(centres.tolist(), steps.tolist(), strict=True):
        window = [
            slice(int(position - step_size * (size / 2 + 2) - 2), int(position + step_size * (size / 2 + 2) + 3))
            for position, step_size in zip(centre, step, strict=True)
        ]
        cube = stack[tuple(window)].astype("f4")
        for position, step_size, along in zip(centre, step, window, strict=True):
            distances = (
                cp.arange(along.start, along.stop, dtype="f4") - position - step_size * _get_patch_offsets(size)[0]
            ) / max(step_size / 2, 0.5)
            weights = cp.maximum(cp.exp(-0.5 * distances * distances) - math.exp(-4.5), 0)
            cube = cp.tensordot(cube, weights / weights.sum(axis=1, keepdims=True), (0, 1))
        cubes.append(cube)
    return cp.stack(cubes)


def sample_cubes(cubes, points):
    return cp.stack([_interpolate(field, *(points + (cubes.shape[2] - 1) / 2)) for field in cubes])


sample_derivatives = _rebind_to_cupy(derivatives.sample_derivatives, sample_cubes=sample_cubes)
compute_isosurface_terms = _rebind_to_cupy(
    derivatives.compute_isosurface_terms, _compute_half_turns=_rebind_to_cupy(derivatives._compute_half_turns)
)


def _accumulate(ufunc, values):
    """CuPy's `maximum` and `minimum` have no `accumulate`."""
    return cp.stack(list(itertools.accumulate(values.swapaxes(0, 1), ufunc)), axis=1)


compute_surface_gains = _rebind_to_cupy(
    gains.compute_surface_gains,
    _invert_dark_particles=_rebind_to_cupy(gains._invert_dark_particles),
    _accumulate_maxima=functools.partial(_accumulate, cp.maximum),
    _accumulate_minima=functools.partial(_accumulate, cp.minimum),
)


def filter_medians(planes, radius):
    size = 2 * radius + 1
    return ndimage.median_filter(ndimage.median_filter(planes, (1, 1, size)), (1, size, 1))


def compute_contrast(channels, background, cell_shape, floor):
    height, width = channels.shape[2:]
    y = (cp.arange(height, dtype="f4")[:, None] + 0.5) / cell_shape[0] - 0.5
    x = (cp.arange(width, dtype="f4") + 0.5) / cell_shape[1] - 0.5
    levels = _interpolate(background.reshape(-1, *background.shape[2:]), y[None], x).reshape(channels.shape)
    red, green, blue = (channels - levels) / (cp.abs(channels) + cp.abs(levels) + floor)
    return cp.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], axis=-1)


def halve_images(images):
    count, height, width, _ = images.shape
    even = images[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, 3).mean(axis=(2, 4))


def compute_fields(images, origin, step, shape):
    y, x = (origin[axis] + step[axis] * cp.arange(2 * shape[axis], dtype="f4") for axis in range(2))
    colours = [_interpolate(images[..., colour], y[None, :, None], x) for colour in range(3)]
    dy, dx = (ndimage.correlate1d(colours[0], cp.asarray([-1, 0, 1], "f4"), axis, mode="nearest") for axis in (1, 2))
    magnitude = (dx * dx + dy * dy + 1e-8) ** 0.25
    dx, dy = dx / magnitude, dy / magnitude
    planes = cp.stack([*colours, magnitude, dx, dy, (dx * dx - dy * dy) / magnitude, 2 * dx * dy / magnitude], axis=1)
    return planes.reshape(len(images), 8, shape[0], 2, shape[1], 2).mean(axis=(3, 5))


def _apply_layer(inputs, layer):
    return inputs @ layer[:-1] + layer[-1]


def score_pixels(fields, filters, layout, first, second, last):
    count, _, height, width = fields.shape
    shape = (count, height - 8, width - 8, 8, 9, 9)
    image_stride, *plane_strides = fields.strides
    windows = cp.lib.stride_tricks.as_strided(fields, shape, (image_stride, *plane_strides[1:], *plane_strides))
    invariants = []
    for first_plane, plane_count, complex_count, real_count in layout.get().tolist():
        planes = slice(first_plane, first_plane + plane_count)
        responses = windows[:, :, :, planes].reshape(-1, 81 * plane_count) @ filters[planes].reshape(-1, 16)
        pairs = responses[:, : 2 * complex_count]
        invariants += [cp.hypot(pairs[:, ::2], pairs[:, 1::2]), responses[:, 2 * complex_count :][:, :real_count]]
    hidden = cp.maximum(_apply_layer(cp.concatenate(invariants, axis=1), first), 0)
    return _apply_layer(cp.maximum(_apply_layer(hidden, second), 0), last).reshape(*shape[:3], 2)


def decode_circles(scores, min_logit, origin, step, radius):
    layers, rows, columns = cp.indices(scores.shape[:3], "f4")
    radii = radius * cp.exp(scores[..., 1].clip(-0.7, 0.7))
    logits = scores[..., 0]
    cross = cp.asarray([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], bool)
    is_peak = (logits > min_logit) & (logits >= ndimage.maximum_filter(logits, footprint=cross))
    circles = cp.stack([layers, origin[0] + step * rows, origin[1] + step * columns, radii], axis=-1)
    return circles.reshape(-1, 4), is_peak.ravel().astype("i4")


def compact_indices(flags):
    indices = cp.flatnonzero(flags).astype("i4")
    return cp.pad(indices, (0, len(flags) - len(indices))), len(indices)


def sample_rings(octaves, pixel_size, max_radius, circles, offsets):
    octave_indices = cp.floor(cp.log2(circles[:, 3] / max_radius) + 1).clip(0, len(octaves) - 1)
    samples = cp.zeros((len(circles), offsets.shape[1], 3), "f4")
    for index, octave in enumerate(octaves):
        rows = cp.flatnonzero(octave_indices == index)
        layers, y, x, radii = circles[rows].T[:, :, None]
        y = (y + radii * offsets[0]) / (pixel_size[0] * 2**index) - 0.5
        x = (x + radii * offsets[1]) / (pixel_size[1] * 2**index) - 0.5
        coordinates = cp.stack(cp.broadcast_arrays(layers, y, x))
        for colour in range(3):
            samples[rows, :, colour] = ndimage.map_coordinates(
                octave[..., colour], coordinates, order=1, mode="nearest"
            )
    return samples


def integrate_polar_kernel(samples, log_radii, layers, shift_weights):
    values = samples
    for (window, stride, _), layer in zip(polar.CONVOLUTIONS, layers, strict=False):
        windows = cp.concatenate([cp.roll(values, -tap, axis=1)[:, ::stride] for tap in range(window)], axis=2)
        values = cp.maximum(_apply_layer(windows, layer), 0)
    integrals = cp.asarray(polar.HARMONICS) @ values
    head = cp.maximum(_apply_layer(cp.concatenate([integrals[:, 0], log_radii[:, None]], axis=1), layers[3]), 0)
    return cp.concatenate([_apply_layer(head, layers[4]), integrals[:, 1:] @ shift_weights], axis=1)


def _gather_boxes(pixels, labels, objects, z, y, x):
    """Return the pixels and labels at offsets from each box's start. Outside the box, the label is -1."""
    starts = objects.T[1:4, :, None, None, None]
    stops = objects.T[4:7, :, None, None, None]
    positions = [start + offsets for start, offsets in zip(starts, (z, y[:, None], x), strict=True)]
    clipped = tuple(
        cp.clip(position, start, stop - 1) for position, start, stop in zip(positions, starts, stops, strict=True)
    )
    is_in_box = (clipped[0] == positions[0]) & (clipped[1] == positions[1]) & (clipped[2] == positions[2])
    return pixels[:, *clipped], cp.where(is_in_box, labels[clipped], -1)


def measure_cutouts(pixels, labels, objects, centres, spacing):
    """For 3D masks with some background."""
    z, y, x = (cp.arange(size) for size in (objects[:, 4:7] - objects[:, 1:4]).max(axis=0).tolist())
    values, box_labels = _gather_boxes(pixels, labels, objects, z[:, None, None], y, x)
    is_background = box_labels.reshape(len(objects), -1) == 0
    is_sampled = is_background & (is_background.cumsum(axis=1) % 3 == 1)
    samples = cp.sort(cp.where(is_sampled, values.reshape(len(pixels), len(objects), -1), np.float32(np.inf)))
    rows = cp.arange(len(objects))
    counts = is_sampled.sum(axis=1)
    medians = (samples[:, rows, (counts - 1) // 2] + samples[:, rows, counts // 2]) / 2
    offsets = zip((z[:, None, None], y[:, None], x), spacing, centres.T[..., None, None, None], strict=True)
    squared_radii = sum((offset.astype("f4") * step - centre) ** 2 for offset, step, centre in offsets)
    is_inside = box_labels == objects[:, 0, None, None, None]
    return medians.T.astype(pixels.dtype), cp.sqrt((squared_radii * is_inside).max(axis=(1, 2, 3)))


def isolate_cutouts(pixels, labels, objects, backgrounds, layers, shape):
    """For 3D masks."""
    objects = objects[layers[:, 0]]
    z = (layers[:, 1] - objects[:, 1])[:, None, None, None]
    values, box_labels = _gather_boxes(pixels, labels, objects, z, cp.arange(shape[0]) - 1, cp.arange(shape[1]) - 1)
    masks = box_labels[:, 0] == objects[:, 0, None, None]
    return cp.where(masks, values[:, :, 0], backgrounds[layers[:, 0]].T[:, :, None, None]), masks.astype("u1")


def find_segment_minima(values, starts):
    return cp.stack([values[:, start:stop].min(axis=1) for start, stop in itertools.pairwise(starts.tolist())], axis=1)


def select_rank(samples, rank):
    return cp.sort(samples)[:, rank]


def cut_windows(pixels, flat_field, windows, capacity):
    boxes = [pixels[:, z : z + d, y : y + h, x : x + w].ravel() for z, y, x, d, h, w in windows.tolist()]
    return cp.concatenate(boxes)


def compress_windows(packed, windows, channel_count):
    """CuPy has no compression, so the baseline is the host's."""
    return cpu_fallback.compress_windows(packed.get(), windows.get(), channel_count)
