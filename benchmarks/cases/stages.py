"""Reading, the stages of one stack, and label images."""

import cv2
import numpy as np
import tifffile

import gpuinvariants as gi
from benchmarks.cases.case import Arguments, Case, compare_with_peer, describe_size, is_finite_of_length, is_near
from benchmarks.cases.inputs import RADIUS_RANGE, SEED
from benchmarks.references import CALL_BASELINE, Baseline, Peer, make_scan_baseline
from tests.compare import match_particles


def make_particle_case(inputs, check=None, **keywords):
    """Return the case of a function of (volume, particles), whose result has a row for each particle."""
    stack = inputs.stack
    particles = inputs.particles
    centres = np.rint(particles.centres / stack.spacing).astype(int)
    radii = np.rint(particles.radius / stack.spacing[1]).astype(int)

    def copy_boxes():
        return [
            stack.grey[z, max(y - radius, 0) : y + radius, max(x - radius, 0) : x + radius].astype(np.float32)
            for (z, y, x), radius in zip(centres, radii, strict=True)
        ]

    return Case(
        Arguments(stack, particles, **keywords),
        check or is_finite_of_length(len(particles)),
        Baseline("copying each particle's box", copy_boxes),
        f"{len(particles)} particles in {describe_size(stack)}",
    )


def make_recall_check(inputs, min_recall):
    def check_recall(particles):
        particles = particles.map(lambda array: gi.to_host(array)[0])
        _, is_matched = match_particles(particles, inputs.stack_grains[:, :2], inputs.stack_grains[:, 2])
        return is_matched.mean() >= min_recall

    return check_recall


def make_detection_case(inputs, min_recall=0.85, **keywords):
    arguments = Arguments(inputs.stack, RADIUS_RANGE, "transmitted", **keywords)
    return Case(arguments, make_recall_check(inputs, min_recall), make_scan_baseline(inputs.stack.data))


def make_location_case(inputs):
    simulate, mode = inputs.choose((gi.simulate_grain, "transmitted"), (gi.simulate_confocal_grain, "confocal"))
    grain = simulate("Corylus", SEED)
    return Case(
        Arguments(grain, mode),
        lambda particles: 10 < float(particles.radius[0]) < 16,
        make_scan_baseline(grain.data),
        f"{describe_size(grain)}, {mode}",
    )


def make_measurement_case(inputs):
    radii = inputs.rng.uniform(5, 25, inputs.choose(10, 10_000))
    particles = gi.Particles.from_circles(np.zeros((len(radii), 3)), radii)
    angles = np.linspace(0, 2 * np.pi, particles.border.shape[1], endpoint=False)
    contours = (particles.border[..., None] * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.float32)

    def measure_contours():
        rows = [(cv2.contourArea(points), cv2.arcLength(points, True), cv2.fitEllipse(points)) for points in contours]
        return [row[0] for row in rows]

    return Case(
        Arguments(particles),
        is_near(np.pi * radii**2, 0.01),
        Peer("OpenCV `contourArea`, `arcLength` and `fitEllipse`", measure_contours),
        f"{len(radii):,} outlines",
        select=lambda columns: columns["area_{unit}2"],
    )


def make_voting_case(inputs):
    size = inputs.choose(40, 200)
    volume = gi.Volume(np.linalg.norm(np.indices((40, size, size)) - 21.5, axis=0) < 10, voxel_size=(1, 1, 1))
    return Case(
        Arguments(volume, radius=10),
        lambda votes: np.unravel_index(votes.argmax(), votes.shape) == (5, 5, 5),
        make_scan_baseline(volume.data),
    )


def make_region_case(inputs, make_arguments):
    labels, count, volume = inputs.nuclei
    return Case(
        make_arguments(labels, volume),
        lambda table: np.array_equal(table["label"], np.arange(1, count + 1)),
        make_scan_baseline(labels, volume.data),
        f"{count} nuclei in {describe_size(volume)}",
    )


def read_tiff_shape(path):
    with tifffile.TiffFile(path) as file:
        return file.series[0].shape


CASES = {
    "read": lambda inputs: compare_with_peer(
        Arguments(inputs.stack_file, backend="cpu"),
        "tifffile `imread`",
        lambda: tifffile.imread(inputs.stack_file).max(axis=0),
        select=lambda volume: volume.grey.max(axis=0),  # a memory map is read only when it is used
    ),
    "image_info": lambda inputs: compare_with_peer(
        Arguments(inputs.stack_file),
        "tifffile `TiffFile`",
        lambda: read_tiff_shape(inputs.stack_file),
        select=lambda info: info["shape"],
    ),
    "to_host": lambda inputs: Case(
        Arguments(inputs.stack.data), lambda arrays: np.array_equal(arrays[0], inputs.stack.data), CALL_BASELINE
    ),
    "detect_spheres": make_detection_case,
    "detect_spheres (threshold)": lambda inputs: make_detection_case(inputs, min_recall=0.5, detector="threshold"),
    "outline": lambda inputs: make_particle_case(inputs, make_recall_check(inputs, 0.85)),
    "describe": make_particle_case,
    "locate": make_location_case,
    "measure": make_measurement_case,
    "sphere_votes": make_voting_case,
    "measure_regions": lambda inputs: make_region_case(
        inputs, lambda labels, volume: Arguments(labels, volume, mode="confocal")
    ),
    "describe_labels": lambda inputs: make_region_case(
        inputs, lambda labels, volume: Arguments(volume, labels, mode="confocal")
    ),
}
