"""The operations that exist twice: as CUDA kernels in `kernels`, and as their NumPy references in `cpu_fallback`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from gpuinvariants.types import Array, FloatArray, IntArray


class Operations(Protocol):
    """What both backends implement. `cpu_fallback` documents each operation's shapes and dtypes."""

    def bin_layers(self, stack: Array, first: int, stride: int, factors: tuple[int, int]) -> FloatArray: ...

    def compute_layer_gradients(
        self, layers: FloatArray, spacing: tuple[float, float]
    ) -> tuple[FloatArray, IntArray]: ...

    def vote_circles(
        self,
        gradients: FloatArray,
        threshold: FloatArray,
        spacing: tuple[float, float],
        grids: IntArray,
        scales: FloatArray,
        cell_count: int,
    ) -> IntArray: ...

    def find_peaks(
        self, votes: IntArray, grids: IntArray, scales: FloatArray, min_support: float, capacity: int
    ) -> tuple[FloatArray, IntArray]: ...

    def discard_enclosed_peaks(
        self, peaks: FloatArray, max_support_fraction: float, max_radius_fraction: float
    ) -> FloatArray: ...

    def vote_spheres(
        self,
        gradients: FloatArray,
        threshold: FloatArray,
        spacing: tuple[float, float, float],
        grids: IntArray,
        scales: FloatArray,
        cell_count: int,
    ) -> IntArray: ...

    def suppress_overlaps(
        self, centres: FloatArray, radii: FloatArray, priority: FloatArray, overlap: float
    ) -> tuple[IntArray, IntArray]: ...

    def filter_medians(self, planes: FloatArray, radius: int) -> FloatArray: ...

    def compute_contrast(
        self, channels: FloatArray, background: FloatArray, cell_shape: tuple[int, int], floor: FloatArray
    ) -> FloatArray: ...

    def halve_images(self, images: FloatArray) -> FloatArray: ...

    def compute_fields(
        self, images: FloatArray, origin: tuple[float, float], step: tuple[float, float], shape: tuple[int, int]
    ) -> FloatArray: ...

    def score_pixels(
        self,
        fields: FloatArray,
        filters: FloatArray,
        layout: IntArray,
        first: FloatArray,
        second: FloatArray,
        last: FloatArray,
    ) -> FloatArray: ...

    def decode_circles(
        self, scores: FloatArray, min_logit: float, origin: tuple[float, float], step: float, radius: float
    ) -> tuple[FloatArray, IntArray]: ...

    def compact_indices(self, flags: IntArray) -> tuple[IntArray, IntArray]: ...

    def sample_rings(
        self,
        octaves: Sequence[FloatArray],
        pixel_size: tuple[float, float],
        max_radius: float,
        circles: FloatArray,
        offsets: FloatArray,
    ) -> FloatArray: ...

    def integrate_polar_kernel(
        self, samples: FloatArray, log_radii: FloatArray, layers: Sequence[FloatArray], shift_weights: FloatArray
    ) -> FloatArray: ...

    def cut_patches(
        self,
        stack: Array,
        spacing: tuple[float, float, float],
        centres: FloatArray,
        pixel_sizes: FloatArray,
        size: int,
        flat_field: FloatArray | None = None,
    ) -> FloatArray: ...

    def blur_patches(self, patches: FloatArray, sigma: float) -> FloatArray: ...

    def isolate_particles(self, patches: FloatArray, limits: FloatArray) -> FloatArray: ...

    def rotate_patches(self, patches: FloatArray, angles: FloatArray) -> FloatArray: ...

    def sample_rays(self, patches: FloatArray, radii: FloatArray, order: int) -> FloatArray: ...

    def sample_band(
        self,
        patches: FloatArray,
        pixel_sizes: FloatArray,
        guide: FloatArray,
        slope: FloatArray,
        boundary_distance: FloatArray,
        factors: FloatArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray]: ...

    def sample_structure(self, patches: FloatArray, radii: FloatArray, scale: float) -> tuple[FloatArray, ...]: ...

    def find_closed_paths(
        self, scores: FloatArray, radii: FloatArray, penalty: float, both_polarities: bool
    ) -> FloatArray: ...

    def compute_surface_gains(self, profiles: FloatArray, clearances: FloatArray, scale: float) -> IntArray: ...

    def find_optimal_surfaces(self, gains: IntArray, neighbours: IntArray, stiffness: int) -> IntArray: ...

    def mix_samples(self, weights: FloatArray, values: FloatArray) -> FloatArray: ...

    def recentre_borders(self, border: FloatArray, harmonic_count: int) -> tuple[FloatArray, FloatArray]: ...

    def project_profile(
        self, direction: FloatArray, weight: FloatArray, shells: FloatArray, bin_count: int
    ) -> FloatArray: ...

    def compute_shell_histograms(
        self,
        direction: FloatArray,
        weight: FloatArray,
        shells: FloatArray,
        bin_count: int,
        ray_weights: FloatArray | None = None,
    ) -> FloatArray: ...

    def compute_fourier_magnitudes(self, rings: FloatArray, term_count: int) -> FloatArray: ...

    def measure_cutouts(
        self,
        pixels: Array,
        labels: IntArray,
        objects: IntArray,
        centres: FloatArray,
        spacing: tuple[float, float, float],
    ) -> tuple[Array, FloatArray]: ...

    def isolate_cutouts(
        self,
        pixels: Array,
        labels: IntArray,
        objects: IntArray,
        backgrounds: Array,
        layers: IntArray,
        shape: tuple[int, int],
    ) -> tuple[Array, Array]: ...

    def cut_cubes(self, stack: Array, centres: FloatArray, steps: FloatArray, size: int) -> FloatArray: ...

    def sample_cubes(self, cubes: FloatArray, points: FloatArray) -> FloatArray: ...

    def sample_derivatives(
        self, cubes: FloatArray, filters: FloatArray, filter_radius: int, directions: FloatArray, radii: FloatArray
    ) -> FloatArray: ...

    def compute_isosurface_terms(
        self, gradient: FloatArray, magnitude: FloatArray, hessian: FloatArray
    ) -> tuple[FloatArray, ...]: ...

    def compute_band_products(self, first: FloatArray, second: FloatArray) -> FloatArray: ...

    def find_segment_minima(self, values: FloatArray, starts: IntArray) -> FloatArray: ...

    def select_rank(self, samples: FloatArray, rank: int) -> FloatArray: ...

    def cut_windows(
        self, pixels: Array, flat_field: FloatArray, windows: IntArray, capacity: int
    ) -> tuple[Array, IntArray]: ...

    def compress_windows(self, packed: Array, windows: IntArray, channel_count: int) -> tuple[Array, IntArray]: ...

    def compute_l1_distances(self, first: FloatArray, second: FloatArray) -> FloatArray: ...

    def compute_coverage_gains(
        self, similarity: FloatArray, neighbours: IntArray, coverage: FloatArray, rows: IntArray
    ) -> FloatArray: ...


class CapturedGraph(Protocol):
    """A CUDA graph that owns `byte_count` bytes of device memory."""

    byte_count: int

    def __call__(self, arrays: Sequence[Array]) -> list[Array]: ...


class CudaRuntime(Protocol):
    """Devices, transfers, streams and graphs, which only `kernels` has."""

    def upload(self, array: Array, *, blocking: bool) -> Array: ...

    def start_download(self, arrays: Sequence[Array]) -> Callable[[], list[Array]]: ...

    def count_devices(self) -> int: ...

    def get_device_id(self) -> int: ...

    def describe_device(self) -> str: ...

    def bind_thread(self, device_id: int) -> None: ...

    def free_unused_memory(self) -> None: ...

    def capture_launches(
        self, function: Callable[[Sequence[Array]], Sequence[Array]], arrays: Sequence[Array]
    ) -> CapturedGraph: ...

    def run_parallel_branches[Item](self, branches: Sequence[Iterable[Item]]) -> list[Item]: ...


if TYPE_CHECKING:
    import cpu_fallback
    import kernels

    # These assignments make mypy compare both packages with the protocols.
    _implementations: tuple[Operations, ...] = (cpu_fallback, kernels)
    _runtime: CudaRuntime = kernels
