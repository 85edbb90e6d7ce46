"""Cubes around particles, resampled so that every particle has the same size, and the rays from their centres."""

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import get_channel_stack, get_spacing_array
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_GAUSSIAN_TRUNCATION = 3.5  # in standard deviations
_MIN_RECENTRED_FRACTION = 0.3  # recentring leaves each ray at least this fraction of its length


def cut_cubes(
    volume: Volume, centres: FloatArray, voxel_sizes: FloatArray, size: int, channel: int | None = None
) -> FloatArray:
    """Return (n, size, size, size) cubes with cubic voxels of `voxel_sizes` (n,). No flat field may be deferred."""
    spacing = get_spacing_array(volume)
    stack = get_channel_stack(volume, channel)
    return volume.backend.ops.cut_cubes(stack, centres / spacing, voxel_sizes[:, None] / spacing, size)


def sample_radial_profiles(fields: FloatArray, radii: FloatArray) -> FloatArray:
    """Sample (fields, n, size, size, size) at `radii` (n, samples, rays) in voxels, as (fields, n, samples, rays)."""
    directions = Sphere.lebedev(radii.shape[2]).get_unit_vectors(radii)
    return get_backend(radii).ops.sample_cubes(fields, directions[:, None, None] * radii)


def _get_filter_radius(sigma: float) -> int:
    return int(_GAUSSIAN_TRUNCATION * sigma) + 1


def _build_gaussian_matrix(size: int, sigma: float, order: int) -> FloatArray:
    """Return a Gaussian derivative filter, exact on polynomials of its `order`. Edge values are replicated."""
    half_width = _get_filter_radius(sigma)
    offsets = np.arange(-half_width, half_width + 1)
    taps = np.exp(-0.5 * (offsets / sigma) ** 2)
    taps /= taps.sum()
    if order:
        taps *= offsets if order == 1 else offsets**2 - taps @ offsets**2
        taps *= order / (taps @ offsets**order)

    matrix = np.zeros((size, size), np.float32)
    rows = np.arange(size)[:, None]
    np.add.at(matrix, (rows, np.clip(rows + offsets, 0, size - 1)), taps)
    return matrix


def _build_gaussian_matrices(size: int, sigma: float, max_order: int) -> FloatArray:
    return np.array([_build_gaussian_matrix(size, sigma, order) for order in range(max_order + 1)])


def _build_direction_table(ray_count: int) -> FloatArray:
    return np.ascontiguousarray(Sphere.lebedev(ray_count).directions.T, np.float32)


def sample_derivatives(cubes: FloatArray, radii: FloatArray, sigma: float, max_order: int) -> FloatArray:
    """Return the gradient of small cubes at `radii` (n, samples, rays), and for a `max_order` of 2 the Hessian too.

    The result is (3 or 9, n, samples, rays): z, y, x, and then zz, yy, xx, yx, zx, zy. Lengths are in voxels.
    """
    backend = get_backend(cubes)
    filters = backend.get_constant(_build_gaussian_matrices, cubes.shape[1], sigma, max_order)
    directions = backend.get_constant(_build_direction_table, radii.shape[2])
    return backend.ops.sample_derivatives(cubes, filters, _get_filter_radius(sigma), directions, radii)


def filter_cubes(cubes: FloatArray, sigma: float, orders: tuple[int, int, int] = (0, 0, 0)) -> FloatArray:
    """Return the Gaussian derivative of the (z, y, x) `orders` of whole cubes, with `sigma` in voxels."""
    size = cubes.shape[1]
    z, y, x = (get_backend(cubes).get_constant(_build_gaussian_matrix, size, sigma, order) for order in orders)
    layers = (z @ cubes.reshape(len(cubes), size, -1)).reshape(cubes.shape)
    filtered: FloatArray = ((y @ layers).reshape(-1, size) @ x.T).reshape(cubes.shape)
    return filtered


def compute_boundary_distances(volume: Volume, particles: Particles) -> FloatArray:
    """Return (n, rays): the distance along each ray from the particle's centre to the volume's boundary."""
    xp = volume.backend.xp
    spacing = get_spacing_array(volume)
    directions = particles.sphere.get_unit_vectors(spacing)
    to_lower_faces = particles.centres + spacing / 2
    axes = zip(volume.shape, volume.spacing, to_lower_faces.T, strict=True)
    to_upper_faces = xp.stack([length * step - distance for length, step, distance in axes], axis=1)
    to_faces = xp.where(directions > 0, to_upper_faces[:, :, None], to_lower_faces[:, :, None])
    distances: FloatArray = (to_faces / (xp.abs(directions) + 1e-6)).min(axis=1)
    return distances


def _build_low_pass_matrix(ray_count: int, band_count: int) -> FloatArray:
    return np.ascontiguousarray(Sphere.lebedev(ray_count).smoothed(np.eye(ray_count), band_count).T)


def recentre_surfaces(particles: Particles, border: FloatArray, band_count: int) -> Particles:
    """Give the particles a new `border` on any sphere, smoothed to `band_count` bands and centred near its centroid."""
    backend = get_backend(border)
    xp = backend.xp
    sphere = Sphere.lebedev(border.shape[1])
    directions = sphere.get_unit_vectors(border)
    cone_volumes = border**3 * sphere.get_weights(border)
    # The centroid of the cone around a ray lies at 3/4 of its length. No product uses `@`, which a graph cannot hold.
    moments = ((cone_volumes * border)[:, None] * directions).sum(axis=2)
    shift = np.float32(0.75) * moments / cone_volumes.sum(axis=1, keepdims=True)

    radial_shift = (shift[:, :, None] * directions).sum(axis=1)
    log_border = xp.log(xp.maximum(border - radial_shift, _MIN_RECENTRED_FRACTION * border))
    # The second-order term, from the component of the shift that is perpendicular to each ray.
    squared_lateral_shift = (shift**2).sum(axis=1, keepdims=True) - radial_shift**2
    log_border += np.float32(0.5) * squared_lateral_shift / (border**2).mean(axis=1, keepdims=True)
    low_pass = backend.get_constant(_build_low_pass_matrix, border.shape[1], band_count)
    smoothed_border = xp.exp(backend.ops.mix_samples(low_pass, log_border[:, :, None])[:, :, 0])
    return Particles(particles.centres + shift, smoothed_border, particles.score, "confocal")


def resample_border(particles: Particles, ray_count: int, band_count: int) -> FloatArray:
    """Return the border on a sphere of `ray_count` rays, smoothed to at most `band_count` bands."""
    xp = get_backend(particles.border).xp
    sphere = particles.sphere
    return xp.exp(sphere.smoothed(xp.log(particles.border), min(band_count, sphere.bands), Sphere.lebedev(ray_count)))
