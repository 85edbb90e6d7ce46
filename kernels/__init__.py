"""CUDA kernels, each beside its launcher. `cpu_fallback` has the same functions, and documents them."""

from .bands import compute_band_products
from .binning import bin_layers
from .borders import mix_samples, recentre_borders
from .contrast import compute_contrast, filter_medians, halve_images
from .coverage import compute_coverage_gains
from .cubes import cut_cubes, sample_cubes
from .cutouts import isolate_cutouts, measure_cutouts
from .derivatives import compute_isosurface_terms, sample_derivatives
from .device import bind_thread, count_devices, describe_device, free_unused_memory, get_device_id
from .distance import compute_l1_distances
from .gains import compute_surface_gains
from .graph import capture_launches, run_parallel_branches
from .path import find_closed_paths
from .polar import integrate_polar_kernel, sample_rings
from .profile import compute_fourier_magnitudes, compute_shell_histograms, project_profile
from .proposals import compact_indices, compute_fields, decode_circles, score_pixels
from .ranks import find_segment_minima, select_rank
from .rays import sample_band, sample_rays, sample_structure
from .resample import blur_patches, cut_patches, isolate_particles, rotate_patches
from .spheres import vote_spheres
from .suppress import suppress_overlaps
from .surfaces import find_optimal_surfaces
from .transfer import start_download, upload
from .vote import compute_layer_gradients, discard_enclosed_peaks, find_peaks, vote_circles
from .windows import compress_windows, cut_windows

__all__ = [
    "bin_layers",
    "bind_thread",
    "blur_patches",
    "capture_launches",
    "compact_indices",
    "compress_windows",
    "compute_band_products",
    "compute_contrast",
    "compute_coverage_gains",
    "compute_fields",
    "compute_fourier_magnitudes",
    "compute_isosurface_terms",
    "compute_l1_distances",
    "compute_layer_gradients",
    "compute_shell_histograms",
    "compute_surface_gains",
    "count_devices",
    "cut_cubes",
    "cut_patches",
    "cut_windows",
    "decode_circles",
    "describe_device",
    "discard_enclosed_peaks",
    "filter_medians",
    "find_closed_paths",
    "find_optimal_surfaces",
    "find_peaks",
    "find_segment_minima",
    "free_unused_memory",
    "get_device_id",
    "halve_images",
    "integrate_polar_kernel",
    "isolate_cutouts",
    "isolate_particles",
    "measure_cutouts",
    "mix_samples",
    "project_profile",
    "recentre_borders",
    "rotate_patches",
    "run_parallel_branches",
    "sample_band",
    "sample_cubes",
    "sample_derivatives",
    "sample_rays",
    "sample_rings",
    "sample_structure",
    "score_pixels",
    "select_rank",
    "start_download",
    "suppress_overlaps",
    "upload",
    "vote_circles",
    "vote_spheres",
]
